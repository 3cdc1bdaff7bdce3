//! A running total over a sliding window, in a record whose size does not depend on the number of calls.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::value::Number;

/// Calls this close together, as a share of the window, leave it together: late, and never early.
const SLOTS: i64 = 50;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Meter {
    pub total: Number,
    /// Oldest first: the time of a slot's last call, and its sum.
    slots: VecDeque<(i64, Number)>,
}

impl Meter {
    /// Drops what has left the window.
    pub fn at(mut self, now: i64, window: Option<i64>) -> Self {
        while let Some((_, sum)) =
            self.slots.pop_front_if(|(time, _)| window.is_some_and(|window| *time + window <= now))
        {
            self.total = self.total.checked_sub(&sum).unwrap_or(self.total);
        }
        self
    }

    /// `None` if the sum has too many digits to be exact.
    pub fn adding(mut self, amount: &Number, now: i64, window: Option<i64>) -> Option<Self> {
        let width = window.map_or(i64::MAX, |window| (window / SLOTS).max(1));
        self.total = self.total.checked_add(amount)?;
        match self.slots.back_mut() {
            // Another replica's clock may be ahead of this one's.
            Some((time, sum)) if now / width <= *time / width => {
                (*time, *sum) = (now.max(*time), sum.checked_add(amount)?)
            }
            _ => self.slots.push_back((now, amount.clone())),
        }
        Some(self)
    }

    /// When enough will have left the window for `fits` to hold of the total.
    pub fn frees_up(&self, window: i64, fits: impl Fn(&Number) -> bool) -> Option<i64> {
        let mut total = self.total.clone();
        self.slots.iter().find_map(|(time, sum)| {
            total = total.checked_sub(sum)?;
            fits(&total).then_some(time + window)
        })
    }
}
