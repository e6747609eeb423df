//! Counts of values in the bins of an HdrHistogram of three significant digits.
//!
//! `hdrhistogram` keeps every bin from zero up, which is over 100 KB for latencies around a millisecond. Every thread
//! hands over a histogram for each command four times a second, so here only the pages of bins that are in use exist.

/// Each doubling of the value spans two to the power of this many bins. Smaller values have a bin each.
const PRECISION_BITS: u32 = 10;
const PAGE_BINS: usize = 128;

#[derive(Debug, Clone, Default)]
pub struct Bins {
    pages: Vec<Option<Box<[u64; PAGE_BINS]>>>,
}

/// A bin that is not empty.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct FilledBin {
    pub lowest: u64,
    pub highest: u64,
    pub count: u64,
}

impl FilledBin {
    fn at(index: usize, count: u64) -> FilledBin {
        let shift = (index >> PRECISION_BITS).saturating_sub(1);
        let lowest = ((index - (shift << PRECISION_BITS)) as u64) << shift;
        FilledBin {
            lowest,
            highest: lowest | ((1 << shift) - 1),
            count,
        }
    }
}

impl Bins {
    #[inline]
    pub fn record(&mut self, value: u64, count: u64) {
        let shift = (value | 1 << PRECISION_BITS).ilog2() - PRECISION_BITS;
        let index = ((shift as usize) << PRECISION_BITS) + (value >> shift) as usize;
        let bin = &mut self.page(index / PAGE_BINS)[index % PAGE_BINS];
        *bin = bin.saturating_add(count);
    }

    #[inline]
    fn page(&mut self, number: usize) -> &mut [u64; PAGE_BINS] {
        if number >= self.pages.len() {
            self.pages.resize(number + 1, None);
        }
        self.pages[number].get_or_insert_with(|| Box::new([0; PAGE_BINS]))
    }

    fn used_pages(&self) -> impl DoubleEndedIterator<Item = (usize, &[u64; PAGE_BINS])> {
        let pages = self.pages.iter().enumerate();
        pages.filter_map(|(number, page)| Some((number, page.as_deref()?)))
    }

    pub fn add(&mut self, other: &Bins) {
        for (number, theirs) in other.used_pages() {
            for (ours, theirs) in self.page(number).iter_mut().zip(theirs) {
                *ours = ours.saturating_add(*theirs);
            }
        }
    }

    /// The bins that are not empty, from the lowest up.
    pub fn filled(&self) -> impl DoubleEndedIterator<Item = FilledBin> {
        self.used_pages().flat_map(|(number, page)| {
            let filled = page.iter().enumerate().filter(|(_, count)| **count > 0);
            filled.map(move |(at, &count)| FilledBin::at(number * PAGE_BINS + at, count))
        })
    }

    /// The bin of the `rank`th lowest value, counting from 1.
    pub fn at_rank(&self, rank: u64) -> Option<FilledBin> {
        let mut passed = 0_u64;
        self.filled().find(|bin| {
            passed = passed.saturating_add(bin.count);
            passed >= rank
        })
    }
}

#[cfg(test)]
mod tests {
    use hdrhistogram::Histogram;

    use super::*;

    #[test]
    fn bins_are_those_of_an_hdr_histogram() {
        let near_powers = (0..62)
            .flat_map(|power| [0, 1, 2, 3].map(|third| ((3 + third) << power) / 3 - third % 2));
        let mut theirs = Histogram::<u64>::new(3).unwrap();
        let mut halves = [Bins::default(), Bins::default()];
        for (index, value) in (0..5000).chain(near_powers).enumerate() {
            let count = 1 + index as u64 % 3;
            theirs.record_n(value, count).unwrap();
            halves[index % 2].record(value, count);
        }
        let [mut ours, other] = halves;
        ours.add(&other);
        let expected = theirs.iter_recorded().map(|bin| FilledBin {
            lowest: theirs.lowest_equivalent(bin.value_iterated_to()),
            highest: bin.value_iterated_to(),
            count: bin.count_at_value(),
        });
        assert!(ours.filled().eq(expected));
    }

    #[test]
    fn the_largest_value_has_a_bin() {
        let mut bins = Bins::default();
        bins.record(u64::MAX, 2);
        assert_eq!(
            [2, 3].map(|rank| bins.at_rank(rank).map(|bin| bin.highest)),
            [Some(u64::MAX), None]
        );
    }
}
