//! The types that an option's value can have.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};

/// A type that can be read from the command line or the user's settings.
pub trait FromValue: Sized {
    /// Reads a value. The error need not name the option.
    fn from_value(value: &OsStr) -> Result<Self>;

    /// Reads a value that may be absent, which only an `Option` allows.
    fn from_optional(value: Option<&OsStr>) -> Result<Self> {
        Self::from_value(value.context("a value is missing")?)
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &OsStr) -> Result<Self> {
        T::from_value(value).map(Some)
    }

    fn from_optional(value: Option<&OsStr>) -> Result<Self> {
        value.map(T::from_value).transpose()
    }
}

impl FromValue for OsString {
    fn from_value(value: &OsStr) -> Result<Self> {
        Ok(value.to_owned())
    }
}

impl FromValue for PathBuf {
    fn from_value(value: &OsStr) -> Result<Self> {
        Ok(value.into())
    }
}

impl FromValue for String {
    fn from_value(value: &OsStr) -> Result<Self> {
        Ok(value.to_string_lossy().into_owned())
    }
}

impl FromValue for bool {
    fn from_value(value: &OsStr) -> Result<Self> {
        match value.to_string_lossy().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" | "" => Ok(false),
            other => bail!("`{other}` is neither `true` nor `false`"),
        }
    }
}

impl FromValue for f64 {
    fn from_value(value: &OsStr) -> Result<Self> {
        let text = value.to_string_lossy();
        text.trim().parse().ok().filter(|n: &f64| n.is_finite()).with_context(|| format!("`{text}` is not a number"))
    }
}

macro_rules! integers {
    ($($integer:ty),+) => {$(
        impl FromValue for $integer {
            fn from_value(value: &OsStr) -> Result<Self> {
                let text = value.to_string_lossy();
                let (digits, radix) = text.trim().strip_prefix("0x").map_or((text.trim(), 10), |hex| (hex, 16));
                Self::from_str_radix(digits, radix)
                    .map_err(|_| anyhow!("`{text}` is not a whole number from {} to {}", Self::MIN, Self::MAX))
            }
        }
    )+};
}
integers!(u8, u16, u32, u64, usize, i32, i64);

/// Values with commas between them.
pub struct List<T>(pub Vec<T>);

impl<T: FromValue> FromValue for List<T> {
    fn from_value(value: &OsStr) -> Result<Self> {
        let text = value.to_string_lossy();
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        items.map(|item| T::from_value(item.as_ref())).collect::<Result<_>>().map(Self)
    }
}
