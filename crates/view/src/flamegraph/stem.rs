//! What a box says when its whole name does not fit. Boxes can be very narrow, so the function's own name comes first.

use perfx_binary::stable_name;

use crate::text::outline;

/// A name without parameters, generic arguments and the marks of clones.
pub struct Stem {
    pub text: String,
    /// How many of its last characters are the function's own name.
    pub own_length: usize,
}

impl Stem {
    pub fn new(name: &str) -> Self {
        let outline = String::from_iter(outline(&stable_name(name))).replace("<…>", "");
        let text = outline.trim_end_matches(" const").trim_end_matches("(…)");
        let is_word = |text: &str| text.len() > 2 && text.chars().all(|c| c.is_alphanumeric() || "_$".contains(c));
        // A closure goes by the function that holds it.
        let named = text.find("::{").map_or(text, |closure| &text[..closure]);
        let after_dot = || named.rsplit_once('.').filter(|(_, own)| is_word(own));
        let own = named.rsplit_once("::").or_else(after_dot).map_or(0, |(_, own)| named.len() - own.len());
        Self { own_length: text[own..].chars().count(), text: text.into() }
    }

    /// As much as fits in `room` characters, which is at least 1. The script does the same.
    pub fn fitted(&self, room: usize) -> String {
        let (characters, length) = (|| self.text.chars(), self.text.chars().count());
        let own = || characters().skip(length - self.own_length);
        match room {
            _ if length <= room => self.text.clone(),
            _ if self.own_length < room => ['…'].into_iter().chain(characters().skip(length + 1 - room)).collect(),
            _ if self.own_length == room => own().collect(),
            _ => own().take(room - 1).chain(['…']).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_functions_own_name_goes_last() {
        let method = "std::vector<int, std::allocator<int> >::push_back(int const&) [clone .isra.0]";
        for (name, room, label) in [
            (method, 30, "std::vector::push_back"),
            (method, 14, "…or::push_back"),
            (method, 9, "push_back"),
            (method, 5, "push…"),
            ("ext4_file_write_iter", 10, "ext4_file…"),
            ("pool::Worker::run::{{closure}}", 8, "run::{{…"),
            ("int com.example.Parser.nextToken(char)", 6, "nextT…"),
            ("[libexample.so.1]", 6, "[libe…"),
        ] {
            assert_eq!(Stem::new(name).fitted(room), label);
        }
    }

    proptest! {
        #![proptest_config(perfx_testkit::seeded(500))]

        #[test]
        fn a_label_fits(name in "([aé<>(){.]|::){0,20}", room in 1..30usize) {
            prop_assert!(Stem::new(&name).fitted(room).chars().count() <= room);
        }
    }
}
