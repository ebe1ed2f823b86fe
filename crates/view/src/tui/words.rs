//! Names, sentences and numbers as the screens word them. Widths are in columns of the terminal.

use std::borrow::Cow;

use perfx_data::{EventId, Header};
use perfx_profile::Cost;
use unicode_width::UnicodeWidthStr;

use crate::annotate::Figure;
use crate::text::{escape, outline, shorten};

/// A name without its arguments, and with less for the marks of closures.
pub fn bare(name: &str) -> String {
    String::from_iter(outline(name)).replace("{{closure}}", "{…}")
}

/// A name without its outermost scope, then without two, and so on down to the function's own name.
pub fn tails(bare: &str) -> impl Iterator<Item = &str> + Clone {
    let own = bare.trim_end_matches("::{…}");
    own.match_indices("::").map(|(at, _)| &bare[at + 2..])
}

/// A name in at most `width` columns. Its arguments go first, then whole scopes, and last any characters of its middle.
pub fn fit(name: &str, width: usize) -> Cow<'_, str> {
    if name.width() <= width {
        return name.into();
    }
    let bare = bare(name);
    let head = bare.split_inclusive("::").next().filter(|head| head.width() <= width / 4).unwrap_or_default();
    let with_head = tails(&bare).skip(1).map(|tail| format!("{head}…::{tail}"));
    let forms = [bare.clone()].into_iter().chain(with_head).chain(tails(&bare).last().map(|own| format!("…::{own}")));
    if let Some(form) = forms.into_iter().find(|form| form.width() <= width) {
        return form.into();
    }
    let mut characters = width;
    loop {
        let short = shorten(name, characters);
        match short.width().saturating_sub(width) {
            0 => return short,
            excess => characters = characters.saturating_sub(excess.div_ceil(2)),
        }
    }
}

/// The lines of a text in `width` columns. Those that go on keep their indentation.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let lines = text.lines().map(|line| escape(&line.replace('\t', "    ")).into_owned());
    let wrapped = lines.flat_map(|line| {
        let indent = " ".repeat((line.len() - line.trim_start().len()).min(width / 2));
        let options = textwrap::Options::new(width.max(2)).subsequent_indent(&indent);
        Vec::from_iter(textwrap::wrap(&line, options).into_iter().map(Cow::into_owned))
    });
    wrapped.collect()
}

/// A cost, which has this share, as a column of code or of a layout shows it.
pub fn figure(kind: Figure, cost: Cost, share: f64) -> String {
    match kind {
        Figure::Percent => format!("{share:.2}"),
        Figure::Samples => grouped(cost.samples),
        Figure::Period => grouped(cost.period),
    }
}

/// The names of some events, for a title.
pub fn events_label(header: &Header, events: &[EventId]) -> String {
    Vec::from_iter(events.iter().map(|&event| &*header.event(event).name)).join(", ")
}

/// A count with commas between its thousands.
pub fn grouped(count: u64) -> String {
    let mut text = count.to_string();
    (1..text.len()).rev().skip(2).step_by(3).for_each(|position| text.insert(position, ','));
    text
}

/// A count of things, such as `1 row` or `1,024 rows`.
pub fn counted(count: u64, thing: &str) -> String {
    let ending = if count == 1 {
        ""
    } else if thing.ends_with("ch") {
        "es"
    } else {
        "s"
    };
    format!("{} {thing}{ending}", grouped(count))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn thousands_are_grouped() {
        assert_eq!([0, 999, 1000, 123_456, 1_234_567].map(grouped), ["0", "999", "1,000", "123,456", "1,234,567"]);
    }

    #[test]
    fn a_long_name_loses_whole_scopes() {
        let name = "std::thread::Builder::spawn<F, T>::{{closure}}";
        let forms = ["std::thread::Builder::spawn<…>::{…}", "std::…::Builder::spawn<…>::{…}", "…::spawn<…>::{…}"];
        assert_eq!([40, 30, 16].map(|width| fit(name, width)), forms);
    }

    proptest! {
        #![proptest_config(perfx_testkit::seeded(300))]

        #[test]
        fn a_name_fits_its_columns(name in "[a<>:関数e\u{301}]{0,30}", width in 0..24usize) {
            prop_assert!(fit(&name, width).width() <= width);
            prop_assert!(name.width() > width || fit(&name, width) == name);
        }
    }
}
