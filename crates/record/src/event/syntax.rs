//! The shape of an event list, apart from what its names mean.
//!
//! ```text
//! list  = item {"," item}
//! item  = [name] "{" event {"," event} "}" [":" modifiers]  |  event
//! event = head ["/" [term {"," term}] "/" [":"] [modifiers]]
//! term  = key ["=" value]
//! ```
//!
//! A head may hold colons: only the names can tell `cycles:u` from `sched:sched_switch`. A breakpoint's head may also
//! hold one slash, before its length.

use anyhow::{Result, bail, ensure};

#[derive(Debug, PartialEq)]
pub struct Item<'a> {
    pub is_group: bool,
    pub group_name: &'a str,
    pub group_modifiers: &'a str,
    pub events: Vec<Written<'a>>,
}

/// One event as it was written.
#[derive(Debug, PartialEq)]
pub struct Written<'a> {
    /// All of it.
    pub text: &'a str,
    pub head: &'a str,
    pub terms: Option<Vec<Term<'a>>>,
    /// Those after the terms.
    pub modifiers: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Term<'a> {
    pub key: &'a str,
    pub value: Option<&'a str>,
}

pub fn parse_list(text: &str) -> Result<Vec<Item<'_>>> {
    let mut rest = Rest(text);
    let items = rest.separated(Rest::item)?;
    ensure!(rest.0.is_empty(), "unexpected `{}`", rest.0);
    Ok(items)
}

/// Terms without their slashes, as in the file of a PMU's event.
pub fn parse_terms(text: &str) -> Result<Vec<Term<'_>>> {
    Rest(text).separated(Rest::term)
}

/// A number in decimal, or in hexadecimal after `0x`.
pub fn parse_number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => text.parse().ok(),
    }
}

/// The text that is still to be read.
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    fn eat(&mut self, expected: char) -> bool {
        self.0 = self.0.trim_start();
        self.0.strip_prefix(expected).map(|rest| self.0 = rest).is_some()
    }

    fn until(&mut self, ends: &str) -> &'a str {
        let (taken, rest) = self.0.split_at(self.0.find(|c| ends.contains(c)).unwrap_or(self.0.len()));
        self.0 = rest;
        taken.trim()
    }

    fn since(&self, start: &'a str) -> &'a str {
        start[..start.len() - self.0.len()].trim()
    }

    fn separated<T>(&mut self, one: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut all = vec![one(self)?];
        while self.eat(',') {
            all.push(one(self)?);
        }
        Ok(all)
    }

    fn item(&mut self) -> Result<Item<'a>> {
        let start = self.0;
        let group_name = self.until("{},/");
        if !self.eat('{') {
            self.0 = start;
            return Ok(Item { is_group: false, group_name: "", group_modifiers: "", events: vec![self.event()?] });
        }
        let events = self.separated(Self::event)?;
        ensure!(self.eat('}'), "a group lacks its `}}`; groups cannot be nested");
        let group_modifiers = if self.eat(':') { self.until(",") } else { "" };
        Ok(Item { is_group: true, group_name, group_modifiers, events })
    }

    fn event(&mut self) -> Result<Written<'a>> {
        let start = self.0;
        let has_length =
            |rest: &str| rest.strip_prefix('/').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        if self.until("{},/").starts_with("mem:") && has_length(self.0) {
            self.eat('/');
            self.until("{},/");
        }
        let head = self.since(start);
        ensure!(!head.is_empty(), "an event's name is missing");
        if !self.eat('/') {
            return Ok(Written { text: head, head, terms: None, modifiers: "" });
        }
        let terms = if self.0.trim_start().starts_with('/') { Vec::new() } else { self.separated(Self::term)? };
        ensure!(self.eat('/'), "the terms of `{head}` lack their closing `/`");
        self.eat(':');
        let modifiers = self.until("{},");
        Ok(Written { text: self.since(start), head, terms: Some(terms), modifiers })
    }

    fn term(&mut self) -> Result<Term<'a>> {
        let key = self.until("=,/");
        ensure!(!key.is_empty(), "a term's name is missing");
        if !self.eat('=') {
            return Ok(Term { key, value: None });
        }
        let Some(quote) = ['\'', '"'].into_iter().find(|&quote| self.eat(quote)) else {
            return Ok(Term { key, value: Some(self.until(",/")) });
        };
        let Some((value, rest)) = self.0.split_once(quote) else {
            bail!("the value of `{key}` lacks its closing quote")
        };
        self.0 = rest;
        Ok(Term { key, value: Some(value) })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn commas_and_slashes_mean_what_their_place_says() {
        let items = parse_list("g{a:u, cpu/x=1,name='p,/q'/k}:S,mem:0x10/8:w/period=2/").unwrap();
        assert_eq!((items[0].group_name, items[0].group_modifiers), ("g", "S"));
        let [first, second] = &items[0].events[..] else { panic!("{items:?}") };
        assert_eq!((first.head, second.head, second.modifiers), ("a:u", "cpu", "k"));
        assert_eq!(second.terms.as_ref().unwrap()[1], Term { key: "name", value: Some("p,/q") });
        assert_eq!(items[1].events[0].head, "mem:0x10/8:w");
    }

    proptest! {
        #![proptest_config(perfx_testkit::seeded(2000))]
        #[test]
        fn each_event_reads_the_same_on_its_own(text in "(mem:|[aé1{},,/=:' ]){0,12}") {
            for event in parse_list(&text).into_iter().flatten().flat_map(|item| item.events) {
                prop_assert_eq!(&parse_list(event.text).unwrap()[0].events[0], &event);
            }
        }
    }
}
