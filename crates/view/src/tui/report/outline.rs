//! Which rows and branches are open, and so which lines a table has.
//!
//! They are known by ids that outlast a query, so a table that is refreshed or zoomed keeps its folds.

use foldhash::HashMap;
use perfx_profile::query::Node;

use super::sheet::{Row, Sheet, Twig};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fold {
    Closed,
    Open,
    /// Open, and so is all below it.
    Deep,
}

/// A row, or a line of its call tree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Line {
    row: u32,
    twig: Option<u32>,
    /// `None` if it holds nothing.
    pub fold: Option<Fold>,
}

impl Line {
    pub fn row(self, sheet: &Sheet) -> &Row {
        &sheet.rows[self.row as usize]
    }

    pub fn twig(self, sheet: &Sheet) -> Option<&Twig> {
        self.row(sheet).twigs.as_ref()?.get(self.twig? as usize)
    }

    pub fn id(self, sheet: &Sheet) -> u64 {
        self.twig(sheet).map_or(self.row(sheet).id, |twig| twig.id)
    }

    /// How many lines hold it.
    pub fn depth(self, sheet: &Sheet) -> usize {
        self.row(sheet).node.depth + self.twig(sheet).map_or(0, |twig| twig.depth + 1)
    }

    /// `None` if it holds nothing.
    pub fn is_open(self) -> Option<bool> {
        self.fold.map(|fold| fold != Fold::Closed)
    }
}

#[derive(Clone, Default)]
pub struct Folds {
    chosen: HashMap<u64, Fold>,
    /// Whether the heavy rows are open, where the user has not chosen otherwise.
    is_all_open: bool,
}

impl Folds {
    pub fn all(is_open: bool) -> Self {
        Self { chosen: HashMap::default(), is_all_open: is_open }
    }

    pub fn set(&mut self, sheet: &Sheet, line: Line, fold: Fold) {
        if fold == Fold::Deep {
            let twigs = line.row(sheet).twigs.as_deref().unwrap_or_default();
            let held = line.twig(sheet).map_or(twigs, |twig| &twigs[line.twig.unwrap_or(0) as usize..twig.end]);
            held.iter().for_each(|twig| _ = self.chosen.remove(&twig.id));
        }
        self.chosen.insert(line.id(sheet), fold);
    }

    /// The lines of a sheet.
    pub fn lines(&self, sheet: &Sheet) -> Vec<Line> {
        let mut lines = Vec::with_capacity(sheet.rows.len());
        for (index, fold) in self.visible_rows(sheet) {
            let (row, has_trees) = (&sheet.rows[index], sheet.table.order.query.chains.is_some());
            let opens =
                !sheet.table.is_leaf(row.node) || has_trees && row.twigs.as_ref().is_none_or(|all| !all.is_empty());
            lines.push(Line { row: index as u32, twig: None, fold: opens.then_some(fold) });
            if let Some(twigs) = row.twigs.as_ref().filter(|_| fold != Fold::Closed) {
                self.add_twigs(index, twigs, fold, &mut lines);
            }
        }
        lines
    }

    /// The open rows whose trees have not been grown, each with its index, node and id.
    pub fn bare_rows(&self, sheet: &Sheet) -> Vec<(usize, Node, u64)> {
        let has_trees = sheet.table.order.query.chains.is_some();
        let open = self.visible_rows(sheet).filter(|&(_, fold)| has_trees && fold != Fold::Closed);
        let rows = open.map(|(index, _)| (index, &sheet.rows[index]));
        let bare = rows.filter(|(_, row)| row.twigs.is_none() && sheet.table.is_leaf(row.node));
        bare.map(|(index, row)| (index, row.node, row.id)).collect()
    }

    fn visible_rows<'a>(&'a self, sheet: &'a Sheet) -> impl Iterator<Item = (usize, Fold)> {
        let mut above = Vec::new();
        sheet.rows.iter().enumerate().filter_map(move |(index, row)| {
            above.truncate(row.node.depth);
            if above.last() == Some(&Fold::Closed) {
                return None;
            }
            let is_deep = above.last().map_or(self.is_all_open, |&parent| parent == Fold::Deep);
            let is_deep = is_deep && (!sheet.table.is_leaf(row.node) || sheet.table.is_heavy(row.node));
            above.push(self.chosen.get(&row.id).copied().unwrap_or(if is_deep { Fold::Deep } else { Fold::Closed }));
            Some((index, above[above.len() - 1]))
        })
    }

    fn add_twigs(&self, row: usize, twigs: &[Twig], fold: Fold, lines: &mut Vec<Line>) {
        let (mut index, mut above) = (0, vec![fold]);
        while let Some(twig) = twigs.get(index) {
            above.truncate(twig.depth + 1);
            let usual = match above.last() {
                Some(Fold::Deep) => Fold::Deep,
                _ if twig.is_trunk => Fold::Open,
                _ => Fold::Closed,
            };
            let fold = self.chosen.get(&twig.id).copied().unwrap_or(usual);
            lines.push(Line {
                row: row as u32,
                twig: Some(index as u32),
                fold: (twig.end > index + 1).then_some(fold),
            });
            above.push(fold);
            index = if fold == Fold::Closed { twig.end } else { index + 1 };
        }
    }
}
