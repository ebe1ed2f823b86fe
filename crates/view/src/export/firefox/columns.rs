//! The format's tables: objects with an array for each column. Each cell is computed as it is written.

use std::borrow::Cow;

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value;

type Cell<'a, T> = Box<dyn Fn(&T) -> Value + 'a>;

pub struct Table<'a, T: Clone> {
    rows: Cow<'a, [T]>,
    columns: Vec<(&'static str, Cell<'a, T>)>,
}

impl<'a, T: Clone> Table<'a, T> {
    pub fn new(rows: impl Into<Cow<'a, [T]>>) -> Self {
        Self { rows: rows.into(), columns: Vec::new() }
    }

    pub fn column<C: Into<Value>>(mut self, name: &'static str, cell: impl Fn(&T) -> C + 'a) -> Self {
        self.columns.push((name, Box::new(move |row| cell(row).into())));
        self
    }
}

impl<T: Clone> Serialize for Table<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("length", &self.rows.len())?;
        self.columns.iter().try_for_each(|(name, cell)| object.serialize_entry(name, &Column(&self.rows, cell)))?;
        object.end()
    }
}

struct Column<'a, T>(&'a [T], &'a Cell<'a, T>);

impl<T> Serialize for Column<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(self.1))
    }
}
