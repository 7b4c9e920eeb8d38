use std::ops::{Add, AddAssign, Sub};

const MASK: u32 = 0xff_ffff;

/// A packet sequence number: 24 bits that wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Psn(u32);

impl Psn {
    /// Keeps the low 24 bits, as hardware does.
    #[inline]
    pub const fn new(value: u32) -> Self {
        Self(value & MASK)
    }

    #[inline]
    pub const fn get(self) -> u32 {
        self.0
    }

    /// How many steps forward lead from `earlier` to here.
    #[inline]
    pub const fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & MASK
    }

    /// Whether this lies in the half of the number space behind `other`.
    #[inline]
    pub const fn precedes(self, other: Self) -> bool {
        self.since(other) > MASK / 2
    }
}

impl Add<u32> for Psn {
    type Output = Self;

    #[inline]
    fn add(self, steps: u32) -> Self {
        Self::new(self.0.wrapping_add(steps))
    }
}

impl AddAssign<u32> for Psn {
    #[inline]
    fn add_assign(&mut self, steps: u32) {
        *self = *self + steps;
    }
}

impl Sub<u32> for Psn {
    type Output = Self;

    #[inline]
    fn sub(self, steps: u32) -> Self {
        Self::new(self.0.wrapping_sub(steps))
    }
}

#[test]
fn order_holds_across_the_wrap() {
    for start in [0, 1, 0x7f_ffff, 0x80_0000, 0xff_fff0, 0xff_ffff].map(Psn::new) {
        assert!(!start.precedes(start));
        for steps in [1, 16, 0x7f_ffff] {
            let later = start + steps;
            assert_eq!((later.since(start), later - steps), (steps, start));
            assert!(start.precedes(later) && !later.precedes(start));
        }
    }
}
