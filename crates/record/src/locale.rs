//! Times and numbers as the user's time zone and locale write them, which only the C library knows.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::time::SystemTime;

/// A moment in the local time zone, in a format of strftime(3).
pub fn local_time(moment: SystemTime, format: &CStr) -> String {
    let seconds = moment.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs() as libc::time_t;
    let (mut fields, mut text) = (MaybeUninit::zeroed(), [0u8; 64]);
    // SAFETY: zeros are a valid `tm`, and `strftime` writes no more than the length that it is given.
    let length = unsafe {
        libc::localtime_r(&seconds, fields.as_mut_ptr());
        libc::strftime(text.as_mut_ptr().cast(), text.len(), format.as_ptr(), fields.as_ptr())
    };
    String::from_utf8_lossy(&text[..length]).into_owned()
}

/// The marks between groups of digits and before decimals.
#[derive(Default)]
pub struct NumberMarks {
    thousands: String,
    decimal: Option<String>,
}

/// The marks of the user's locale.
pub fn number_marks() -> NumberMarks {
    // SAFETY: the locale is checked for null, and the strings that belong to it are copied before it is freed.
    unsafe {
        let locale = libc::newlocale(libc::LC_NUMERIC_MASK, c"".as_ptr(), std::ptr::null_mut());
        if locale.is_null() {
            return NumberMarks::default();
        }
        let mark = |item| CStr::from_ptr(libc::nl_langinfo_l(item, locale)).to_string_lossy().into_owned();
        let marks = NumberMarks { thousands: mark(libc::THOUSEP), decimal: Some(mark(libc::RADIXCHAR)) };
        libc::freelocale(locale);
        marks
    }
}

impl NumberMarks {
    /// Rewrites digits with an optional point, such as `1234.5`.
    pub fn apply(&self, number: &str) -> String {
        let (whole, decimals) = number.split_once('.').map_or((number, None), |(whole, rest)| (whole, Some(rest)));
        let groups: Vec<_> = whole.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
        let decimals = decimals.map(|digits| format!("{}{digits}", self.decimal.as_deref().unwrap_or(".")));
        groups.join(&self.thousands) + &decimals.unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_are_grouped_from_the_point() {
        let german = NumberMarks { thousands: ".".into(), decimal: Some(",".into()) };
        assert_eq!(
            ["1234567.891", "123", "1000"].map(|number| german.apply(number)),
            ["1.234.567,891", "123", "1.000"]
        );
        assert_eq!(NumberMarks::default().apply("1234.5"), "1234.5");
    }
}
