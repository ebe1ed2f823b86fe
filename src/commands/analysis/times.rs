//! The value of `--time`, and other spans of time.

use std::ffi::OsStr;
use std::ops::RangeInclusive;

use anyhow::{Context as _, Result, bail, ensure};
use perfx_data::{Header, features};

use crate::cli::FromValue;

/// Parts of a recording.
#[derive(Clone, Debug, PartialEq)]
pub enum Times {
    /// In nanoseconds, on the recording's clock.
    Absolute(Vec<RangeInclusive<u64>>),
    /// From one percentage of its length to just before another.
    Percent(Vec<(f64, f64)>),
}

impl Times {
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(!text.trim().is_empty(), "no time is given");
        Ok(match text.contains('%') {
            true => Self::Percent(text.split(',').map(|slice| percent_slice(slice.trim())).collect::<Result<_>>()?),
            false => Self::Absolute(text.split_whitespace().map(absolute_range).collect::<Result<_>>()?),
        })
    }

    /// The times that this stands for in a recording.
    pub fn ranges(&self, header: &Header) -> Result<Vec<RangeInclusive<u64>>> {
        let slices = match self {
            Self::Absolute(ranges) => return Ok(ranges.clone()),
            Self::Percent(slices) => slices,
        };
        let known = header.features.get(features::SAMPLE_TIME).filter(|times| times.last > 0);
        let times = known.context(
            "--time in percent needs the times of the first and last sample, which this recording's header lacks; \
             give seconds, as `script` prints them",
        )?;
        let length = times.last.saturating_sub(times.first) as f64;
        let at = |percent: f64| times.first.saturating_add((length * percent / 100.0).round() as u64);
        let last_before = |percent: f64| if percent >= 100.0 { u64::MAX } else { at(percent).saturating_sub(1) };
        Ok(slices.iter().map(|&(start, end)| at(start)..=last_before(end)).collect())
    }
}

/// `START,STOP`, of which either may be missing.
fn absolute_range(text: &str) -> Result<RangeInclusive<u64>> {
    let (start, stop) = text.split_once(',').unwrap_or((text, ""));
    let time = |text: &str, absent| match text {
        "" => Ok(absent),
        _ => scaled(text, 9).with_context(|| format!("`{text}` is not a time in seconds, such as 1234.567")),
    };
    let range = time(start, 0)?..=time(stop, u64::MAX)?;
    ensure!(!range.is_empty(), "`{text}` ends before it starts");
    Ok(range)
}

/// `10%-30%`, `10%/2` for the second tenth, or `10%` for the first.
fn percent_slice(text: &str) -> Result<(f64, f64)> {
    let percent = |text: &str| text.trim().strip_suffix('%')?.parse::<f64>().ok();
    let bounds = || {
        if let Some((start, end)) = text.split_once('-') {
            return percent(start).zip(percent(end));
        }
        let (size, number) = text.split_once('/').unwrap_or((text, "1"));
        let (size, number) = (percent(size)?, f64::from(number.parse::<u32>().ok()?));
        Some((size * (number - 1.0), size * number))
    };
    match bounds() {
        // The last of some slices may overshoot by a rounding error.
        Some((start, end)) if 0.0 <= start && start < end && end <= 100.0 + 1e-9 => Ok((start, end)),
        Some(_) => bail!("`{text}` is no part of the span from 0% to 100%"),
        None => bail!("`{text}` is not a slice such as 10%-30% or 10%/2"),
    }
}

/// A decimal number times ten to the `power`, exactly: a float cannot hold a time of day in nanoseconds.
fn scaled(text: &str, power: usize) -> Option<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = format!("{whole}{fraction:0<power$}");
    let is_number = fraction.len() <= power && text != "." && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|_| is_number)
}

/// A length of time in nanoseconds, written with its unit.
pub struct Quantum(pub u64);

impl FromValue for Quantum {
    fn from_value(value: &OsStr) -> Result<Self> {
        let text = value.to_string_lossy().to_ascii_lowercase();
        let units = [("ns", 0), ("us", 3), ("ms", 6), ("s", 9), ("", 0)];
        let nanoseconds = units.into_iter().find_map(|(unit, power)| scaled(text.strip_suffix(unit)?.trim(), power));
        let positive = nanoseconds.filter(|&nanoseconds| nanoseconds > 0);
        positive.map(Self).with_context(|| format!("`{text}` is not a length of time such as 1s, 100ms, 10us or 5ns"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_spelling_has_its_span() {
        let absolute = Times::parse(",1.5 2,2.000000001 7.25,").unwrap();
        let expected = vec![0..=1_500_000_000, 2_000_000_000..=2_000_000_001, 7_250_000_000..=u64::MAX];
        assert_eq!(absolute, Times::Absolute(expected));
        let percent = Times::parse("10%,10%/3, 50%-62.5%").unwrap();
        assert_eq!(percent, Times::Percent(vec![(0.0, 10.0), (20.0, 30.0), (50.0, 62.5)]));
        for bad in ["", "2,1", "1.0000000001", "x", "-1,", ".", "10%/0", "10%/11", "30%-20%", "nan%", "10%,5"] {
            assert!(Times::parse(bad).is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(perfx_testkit::seeded(300))]

        #[test]
        fn a_time_survives_to_the_nanosecond(time: u64) {
            let text = format!("{}.{:09},", time / 1_000_000_000, time % 1_000_000_000);
            prop_assert_eq!(Times::parse(&text).unwrap(), Times::Absolute(vec![time..=u64::MAX]));
        }

        #[test]
        fn no_slice_is_empty(text in "[0-9%/,. -]{1,10}") {
            if let Ok(Times::Percent(slices)) = Times::parse(&text) {
                prop_assert!(slices.iter().all(|(start, end)| start < end));
            }
        }
    }
}
