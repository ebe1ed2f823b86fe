//! Each p_ function touches what its comment lists: `=` must be found, `~` may be, and anything else is wrong.
#![allow(dead_code)]

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

macro_rules! patterns {
    ($($item:item)*) => { $(#[unsafe(no_mangle)] #[inline(never)] $item)* };
}

pub struct Stream { open: bool, id: u64, port: u16, sent: u64, window: u32 }
pub struct Node { key: u64, height: u64, next: Option<Box<Node>> }
pub struct Row { id: u64, score: u64, rank: u64 }
pub struct Table { version: u64, rows: Vec<Row> }
pub struct Grid { width: u32, cells: [Row; 8] }
pub enum Event { Quit, Key { code: u32 }, Scroll { from: u64, lines: u64 } }
pub enum Tree { Leaf(u8), Fork(u64, Box<Row>) }
pub struct Cache<T> { last: T, hits: u64, misses: u64 }
pub struct Stats { calls: Cell<u64>, errors: AtomicU64, limit: Option<u32>, name: String }

pub static TOTALS: Cache<AtomicU64> = Cache { last: AtomicU64::new(0), hits: 1, misses: 2 };

#[inline(never)]
fn first(table: &Table) -> &Row { std::hint::black_box(&table.rows[0]) }

patterns! {
    // p_reordered = Stream window
    pub fn p_reordered(stream: &Stream) -> u32 { stream.window }

    // p_boxed = Stream sent
    pub fn p_boxed(stream: &Box<Stream>) -> u64 { stream.sent }

    // p_optional = Stream port
    pub fn p_optional(stream: Option<&Stream>) -> u16 { stream.map_or(0, |stream| stream.port) }

    // p_list = Node next = Node height
    pub fn p_list(mut node: &Node) -> u64 { while let Some(next) = &node.next { node = next; } node.height }

    // p_vec = Row score ~ Table rows
    pub fn p_vec(table: &Table, i: usize) -> u64 { table.rows[i].score }

    // p_vec_first = Row id ~ Table rows
    pub fn p_vec_first(table: &Table, i: usize) -> u64 { table.rows[i].id }

    // p_last = Row rank ~ Table rows
    pub fn p_last(table: &Table) -> u64 { table.rows.last().map_or(0, |row| row.rank) }

    // p_slice = Row rank
    pub fn p_slice(rows: &[Row], i: usize) -> u64 { rows[i].rank }

    // p_iterator = Row score
    pub fn p_iterator(rows: &[Row]) -> u64 { rows.iter().fold(0, |hash: u64, row| hash.rotate_left(5) ^ row.score) }

    // p_zip = Row rank = Stream sent
    pub fn p_zip(rows: &mut [Row], streams: &[Stream]) { for (row, stream) in rows.iter_mut().zip(streams) { row.rank = stream.sent } }

    // p_nested_vecs = Row score
    pub fn p_nested_vecs(rows: &Vec<Vec<Row>>, i: usize, j: usize) -> u64 { rows[i][j].score }

    // p_boxed_slice = Row id
    pub fn p_boxed_slice(rows: &Box<[Row]>, i: usize) -> u64 { rows[i].id }

    // p_array = Grid cells[].score
    pub fn p_array(grid: &Grid, i: usize) -> u64 { grid.cells[i].score }

    // p_tuple = (u8, u64, u32) __2
    pub fn p_tuple(tuple: &(u8, u64, u32)) -> u32 { tuple.2 }

    // p_enum = Event Scroll.lines = Event <tag>
    pub fn p_enum(event: &Event) -> u64 { if let Event::Scroll { lines, .. } = event { *lines } else { 0 } }

    // p_enum_box = Row rank ~ Tree Fork.__1 ~ Tree <tag> or Fork.__1 ~ Tree <tag>
    pub fn p_enum_box(tree: &Tree) -> u64 { if let Tree::Fork(_, row) = tree { row.rank } else { 0 } }

    // p_arc = Cache misses
    pub fn p_arc(cache: &Arc<Cache<u64>>) -> u64 { cache.misses }

    // p_shared_cell = Row score
    pub fn p_shared_cell(row: &Rc<RefCell<Row>>) -> u64 { row.borrow().score }

    // p_cell = Stats calls
    pub fn p_cell(stats: &Stats) { stats.calls.set(1) }

    // p_atomic = Stats errors
    pub fn p_atomic(stats: &Stats) -> u64 { stats.errors.load(Ordering::Relaxed) }

    // p_option_field = Stats limit.Some.__0 ~ Stats limit
    pub fn p_option_field(stats: &Stats) -> u32 { stats.limit.unwrap_or(7) }

    // p_string = u8 ~ Stats name
    pub fn p_string(stats: &Stats, i: usize) -> u8 { stats.name.as_bytes()[i] }

    // p_deque = Row rank
    pub fn p_deque(rows: &VecDeque<Row>, i: usize) -> u64 { rows[i].rank }

    // p_hash_map = Row score ~ (u64, Row) __1.score ~ u8
    pub fn p_hash_map(rows: &HashMap<u64, Row>) -> u64 { rows.values().fold(0, |all, row| all ^ row.score) }

    // p_static = Cache last
    pub fn p_static() -> &'static Cache<AtomicU64> { TOTALS.last.store(3, Ordering::Relaxed); &TOTALS }

    // p_result = Row rank ~ Table rows
    pub fn p_result(table: &Table) -> u64 { first(table).rank + 1 }
}
