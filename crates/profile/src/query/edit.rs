//! Changes that a user makes to a query while its result is on the screen.

use super::{ChainOrder, Column, Measure, Query, SortKey, Table};

/// Each measure of a row's own samples, with the one that counts what it calls too.
const INCLUSIVE: [(Measure, Measure); 2] =
    [(Measure::Overhead, Measure::Children), (Measure::Latency, Measure::LatencyChildren)];

impl Table {
    /// Groups the rows by other keys, and sorts them by the measures first.
    pub fn set_keys(&mut self, keys: &[&'static SortKey]) {
        for list in [&mut self.columns, &mut self.order] {
            list.retain(|column| matches!(column, Column::Measure(_)));
            list.extend(keys.iter().copied().map(Column::Key));
        }
        self.joined.clear();
    }

    /// Adds a measure after the others, or takes it out.
    pub fn toggle(&mut self, measure: Measure) {
        let column = Column::Measure(measure);
        if !self.columns.contains(&column) {
            let position = self.columns.iter().take_while(|column| matches!(column, Column::Measure(_))).count();
            self.columns.insert(position, column);
            self.order.push(column);
        } else if self.columns.len() > 1 {
            self.remove(|other| *other == column);
        }
    }

    /// Makes a column the first that sorts the rows.
    pub fn sort_first_by(&mut self, column: Column) {
        self.order.sort_by_key(|other| *other != column);
    }

    fn remove(&mut self, is_unwanted: impl Fn(&Column) -> bool) {
        self.columns.retain(|column| !is_unwanted(column));
        self.order.retain(|column| !is_unwanted(column));
    }
}

impl Query {
    /// Counts what each row calls, or stops to. Call trees turn to the side that suits that.
    pub fn toggle_children(&mut self) {
        self.children ^= true;
        self.chains = self.chains.map(|_| if self.children { ChainOrder::Caller } else { ChainOrder::Callee });
        self.table.remove(|column| matches!(column, Column::Measure(measure) if measure.is_inclusive()));
        if !self.children {
            return;
        }
        if INCLUSIVE.iter().all(|&(own, _)| self.table.measures().all(|measure| measure != own)) {
            self.table.toggle(Measure::Overhead);
        }
        for list in [&mut self.table.columns, &mut self.table.order] {
            for (own, inclusive) in INCLUSIVE {
                if let Some(position) = list.iter().position(|&column| column == Column::Measure(own)) {
                    list.insert(position, Column::Measure(inclusive));
                }
            }
        }
    }

    /// Starts call trees from their other end, or makes some.
    pub fn turn_trees(&mut self) {
        self.chains =
            Some(if self.chains == Some(ChainOrder::Callee) { ChainOrder::Caller } else { ChainOrder::Callee });
    }
}
