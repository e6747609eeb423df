//! Runs code that is compiled for each width of vector, in the widest form that this processor has.

/// Work whose loops the compiler can turn into vector instructions.
pub trait Vectorised {
    /// Does the work. `HAS_WIDE_PRODUCTS` says whether vectors can multiply numbers of 64 bits.
    ///
    /// An implementation must be `#[inline(always)]`, and so must what it calls in its loops. Only inlined code is
    /// compiled for the wider vectors.
    fn run<const HAS_WIDE_PRODUCTS: bool>(self);
}

#[inline]
pub fn run_widest(work: impl Vectorised) {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512bw,avx512dq,avx512vl")]
        fn with_avx512(work: impl Vectorised) {
            work.run::<true>()
        }

        #[target_feature(enable = "avx2")]
        fn with_avx2(work: impl Vectorised) {
            work.run::<false>()
        }

        // The first processors with AVX-512 lower their clock for it, which would slow a server on the same machine.
        // They lack VBMI2.
        if is_x86_feature_detected!("avx512vbmi2")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
        {
            // SAFETY: the processor has just been seen to have the features that this needs.
            return unsafe { with_avx512(work) };
        }
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has just been seen to have the one feature that this needs.
            return unsafe { with_avx2(work) };
        }
    }
    work.run::<false>()
}
