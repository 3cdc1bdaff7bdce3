//! Exact decimal numbers.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use bigdecimal::{BigDecimal, ToPrimitive, Zero};

/// Bounds digits and exponents, so that `1e999999999 + 1` cannot fill the memory.
const MAX_DIGITS: u64 = 4_000;
/// Below this, every integer is a float.
const EXACT_FLOATS: f64 = (1u64 << 53) as f64;

/// A finite number. A float stands for the decimal that it prints as, so `0.1 + 0.2 == 0.3`.
#[derive(Clone, Debug)]
pub struct Number(Repr);

/// The form that the number arrived in. It makes no difference to comparisons or digests.
#[derive(Clone, Debug)]
pub enum Repr {
    Int(i64),
    Float(f64),
    Decimal(Arc<BigDecimal>),
}

#[derive(Debug, thiserror::Error)]
#[error("not a finite number of at most {MAX_DIGITS} digits")]
pub struct BadNumber;

impl Number {
    pub const ZERO: Self = Self(Repr::Int(0));

    pub fn from_f64(number: f64) -> Option<Self> {
        number.is_finite().then_some(Self(Repr::Float(number)))
    }

    fn from_decimal(number: BigDecimal) -> Option<Self> {
        let fits = number.fractional_digit_count().unsigned_abs() <= MAX_DIGITS && number.digits() <= MAX_DIGITS;
        fits.then(|| Self(Repr::Decimal(Arc::new(number))))
    }

    pub fn repr(&self) -> &Repr {
        &self.0
    }

    /// The number, if it is whole and fits.
    pub fn as_i64(&self) -> Option<i64> {
        match self.0 {
            Repr::Int(int) => Some(int),
            Repr::Float(float) if float.abs() < EXACT_FLOATS => (float.fract() == 0.0).then_some(float as i64),
            _ => Some(self.decimal()).filter(BigDecimal::is_integer)?.to_i64(),
        }
    }

    /// The nearest float.
    pub fn to_f64(&self) -> f64 {
        match &self.0 {
            Repr::Int(int) => *int as f64,
            Repr::Float(float) => *float,
            Repr::Decimal(decimal) => decimal.to_scientific_notation().parse().unwrap_or(f64::NAN),
        }
    }

    /// The one form that equal numbers share: an integer if possible, else a float, else a decimal.
    pub fn canonical(&self) -> Repr {
        if let Some(int) = self.as_i64() {
            return Repr::Int(int);
        }
        match Self::from_f64(self.to_f64()) {
            Some(float) if float == *self => float.0,
            _ => Repr::Decimal(Arc::new(self.decimal().normalized())),
        }
    }

    pub fn checked_add(&self, other: &Self) -> Option<Self> {
        self.calculate(other, i64::checked_add, |a, b| Some(a + b))
    }

    pub fn checked_sub(&self, other: &Self) -> Option<Self> {
        self.calculate(other, i64::checked_sub, |a, b| Some(a - b))
    }

    pub fn checked_mul(&self, other: &Self) -> Option<Self> {
        self.calculate(other, i64::checked_mul, |a, b| Some(a * b))
    }

    /// Never truncates: `7` and `7.0` are one number, and must give one answer.
    pub fn checked_div(&self, other: &Self) -> Option<Self> {
        let whole = |a: i64, b| a.checked_div(b).filter(|_| a % b == 0);
        self.calculate(other, whole, |a, b| (!b.is_zero()).then(|| a / b))
    }

    pub fn checked_rem(&self, other: &Self) -> Option<Self> {
        self.calculate(other, i64::checked_rem, |a, b| (!b.is_zero()).then(|| a % b))
    }

    fn calculate(
        &self,
        other: &Self,
        small: impl Fn(i64, i64) -> Option<i64>,
        exact: impl Fn(BigDecimal, BigDecimal) -> Option<BigDecimal>,
    ) -> Option<Self> {
        if let (Repr::Int(a), Repr::Int(b)) = (&self.0, &other.0)
            && let Some(int) = small(*a, *b)
        {
            return Some(int.into());
        }
        Self::from_decimal(exact(self.decimal(), other.decimal())?)
    }

    fn decimal(&self) -> BigDecimal {
        match &self.0 {
            Repr::Int(int) => (*int).into(),
            Repr::Float(float) => format!("{float:e}").parse().unwrap_or_default(),
            Repr::Decimal(decimal) => BigDecimal::clone(decimal),
        }
    }

    fn exact_f64(&self) -> Option<f64> {
        match self.0 {
            Repr::Int(int) => Some(int as f64).filter(|float| float.abs() < EXACT_FLOATS),
            Repr::Float(float) => Some(float),
            Repr::Decimal(_) => None,
        }
    }
}

impl Default for Number {
    fn default() -> Self {
        Self::ZERO
    }
}

impl From<i64> for Number {
    fn from(int: i64) -> Self {
        Self(Repr::Int(int))
    }
}

impl From<u64> for Number {
    fn from(int: u64) -> Self {
        i64::try_from(int).map_or_else(|_| Self(Repr::Decimal(Arc::new(int.into()))), Self::from)
    }
}

impl FromStr for Number {
    type Err = BadNumber;

    fn from_str(text: &str) -> Result<Self, BadNumber> {
        let short = text.len() as u64 <= 2 * MAX_DIGITS;
        short.then(|| text.parse().ok()).flatten().and_then(Self::from_decimal).ok_or(BadNumber)
    }
}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        if let (Repr::Int(a), Repr::Int(b)) = (&self.0, &other.0) {
            return a.cmp(b);
        }
        let as_floats = self.exact_f64().zip(other.exact_f64()).and_then(|(a, b)| a.partial_cmp(&b));
        as_floats.unwrap_or_else(|| self.decimal().cmp(&other.decimal()))
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Number {}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Repr::Int(int) => int.fmt(f),
            Repr::Float(float) => float.fmt(f),
            Repr::Decimal(decimal) => decimal.write_plain_string(f),
        }
    }
}
