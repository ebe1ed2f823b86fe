//! How code is decoded and shown, and where its sources are.

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Result, bail};
use perfx_binary::instructions::Disassembler;
use perfx_profile::query::{Annotator, PercentType};
use perfx_view::annotate::{Figure, OffsetLevel, Style};
use perfx_view::source::Sources;

use crate::cli::{Config, FromValue, Options};

impl FromValue for PercentType {
    fn from_value(value: &OsStr) -> Result<Self> {
        match value.to_string_lossy().to_lowercase().split_once('-') {
            Some((scope @ ("local" | "global"), unit @ ("period" | "hits"))) => {
                Ok(Self { global: scope == "global", hits: unit == "hits" })
            }
            _ => bail!("`{}` is none of local-period, local-hits, global-period and global-hits", value.display()),
        }
    }
}

impl FromValue for OffsetLevel {
    fn from_value(value: &OsStr) -> Result<Self> {
        Ok(match u32::from_value(value)? {
            ..=1 => Self::Targets,
            2 => Self::Calls,
            3.. => Self::All,
        })
    }
}

/// The options of every command that can annotate.
#[derive(Clone, Default)]
pub struct CodeOptions {
    disassembler: Disassembler,
    source: Option<bool>,
    bytes: bool,
    prefix: Option<PathBuf>,
    strip: Option<usize>,
    percent_type: PercentType,
}

impl CodeOptions {
    pub fn options() -> Options<Self> {
        Options::<Self>::new()
            .switch("--source", "put source lines between the instructions (the default)", |s, on| s.source = Some(on))
            .value("--prefix=DIR", "look for sources below this folder first", |s, folder| s.prefix = Some(folder))
            .value("--prefix-strip=N", "there, without the first N folders of their paths", |s, n| s.strip = Some(n))
            .switch("--asm-raw", "show the bytes of each instruction", |s, on| s.bytes = on)
            .value("-M, --disassembler-style=STYLE", "att (the default), intel, or a style of objdump's", |s, style| {
                s.disassembler.style = Some(style)
            })
            .config("annotate.disassembler_style")
            .value("--objdump=PROGRAM", "disassemble with this objdump", |s, path| s.disassembler.objdump = Some(path))
            .config("annotate.objdump")
            .value(
                "--percent-type=TYPE",
                "local-period (the default), local-hits, global-period or global-hits",
                |s, kind| s.percent_type = kind,
            )
    }

    /// What decodes functions, and looks their lines up if `lines` is set.
    pub fn annotator(&self, lines: bool) -> Annotator {
        Annotator { disassembler: self.disassembler.clone(), lines, types: false }
    }

    /// What finds source files.
    pub fn sources(&self) -> Result<Sources> {
        match &self.prefix {
            None if self.strip.is_some() => {
                bail!("--prefix-strip needs --prefix, the folder that holds the sources now")
            }
            Some(prefix) if !prefix.is_dir() => bail!("--prefix names {}, which is not a folder", prefix.display()),
            _ => Ok(Sources::new(self.prefix.clone(), self.strip.unwrap_or(0))),
        }
    }

    /// How code looks, by these options and the `[annotate]` settings.
    pub fn style(&self, config: &Config) -> Result<Style> {
        let figure = match (config.parsed("annotate.show_total_period")?, config.parsed("annotate.show_nr_samples")?) {
            (Some(true), _) => Figure::Period,
            (_, Some(true)) => Figure::Samples,
            _ => Figure::Percent,
        };
        Ok(Style {
            figure,
            percent_type: self.percent_type,
            source: self.source.unwrap_or(config.parsed("annotate.hide_src_code")? != Some(true)),
            bytes: self.bytes,
            offset_level: config.parsed("annotate.offset_level")?.unwrap_or_default(),
            addresses: config.parsed("annotate.use_offset")? == Some(false),
            jump_counts: config.parsed("annotate.show_nr_jumps")? == Some(true),
            ..Style::default()
        })
    }
}
