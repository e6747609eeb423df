use std::collections::HashSet;

use super::*;
use crate::protocol::parse_number;
use crate::workload::placement::hash_tag;

#[test]
fn no_two_keys_meet_and_numbers_stay_numbers() {
    let mask = Mask::default();
    let keys: HashSet<_> = (0..20_000)
        .map(|id| mask.text(format!("u:{id}").as_bytes()))
        .collect();
    assert_eq!(keys.len(), 20_000);
    for number in -300i64..300 {
        let text = mask.text(number.to_string().as_bytes());
        assert_eq!(
            parse_number::<i64>(&text).unwrap().to_string().into_bytes(),
            text
        );
    }
}

#[test]
fn lengths_and_hash_tags_survive_and_the_text_does_not() {
    let mask = Mask::default();
    let [cart, name] =
        ["{customer4711}:cart", "name:{customer4711}"].map(|key| mask.text(key.as_bytes()));
    assert_eq!((hash_tag(&cart), cart.len()), (hash_tag(&name), 19));
    assert_ne!(&cart[1..7], b"custom");
    assert_ne!(cart, Mask::default().text(b"{customer4711}:cart"));
}

#[test]
fn numbers_keep_their_size_and_stream_ids_their_order() {
    let secret = RandomState::new();
    let numbers = Numbers {
        secret: &secret,
        clock: Span::seconds(1_700_000_000),
    };
    let read = |word: Vec<u8>| parse_number::<u64>(&word).unwrap();
    let mut last_id = 0;
    for number in (1000..u64::from(u32::MAX))
        .step_by(7_654_321)
        .filter(|number| number / 10_000_000 != 169 && number / 10_000_000 != 170)
    {
        let text = number.to_string().into_bytes();
        let (amount, offset, id) = (
            read(numbers.amount(&text)),
            read(numbers.offset(&text)),
            read(numbers.stream_id(&text)),
        );
        assert!(
            amount != number && amount.abs_diff(number) < number / 100,
            "{number} {amount}"
        );
        assert!(
            offset != number && offset.ilog2() == number.ilog2(),
            "{number} {offset}"
        );
        assert!(id != number && id > last_id, "{number} {id}");
        last_id = id;
    }
    assert_eq!(numbers.amount(b"(1700000060000"), b"(1700000060000");
    assert_eq!(numbers.stream_id(b"1700000000123-4"), b"1700000000123-4");
}
