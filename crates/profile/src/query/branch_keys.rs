//! The keys of branch records. A row's own location is its branches' target.

use perfx_data::branch::BranchFlags;

use super::Scope;
use super::keys::{self, Naming, SortKey, Value};
use crate::{Attribute, Detail, Frame, Needs, Row, Unit};

/// The two keys that show something of a frame, for each end of a branch.
macro_rules! end {
    ($name:literal, $header:literal, $end:ident, $value:path, $text:path, $detail:expr) => {
        SortKey::new($name, $header, Value::Sample(|scope, row| $value(scope, $end(scope, row))), $text).demanding(
            |needs, detail| {
                needs.unit = Unit::Branches;
                $detail(needs, detail);
            },
        )
    };
}

pub(super) static KEYS: &[SortKey] = &[
    end!("dso_from", "Source Shared Object", source, keys::file, keys::file_text, |_, _| ()).of(Naming::File),
    end!("dso_to", "Target Shared Object", target, keys::file, keys::file_text, |_, _| ()).of(Naming::File),
    end!("symbol_from", "Source Symbol", source, keys::function, keys::function_text, keys::symbols)
        .of(Naming::Function),
    end!("symbol_to", "Target Symbol", target, keys::function, keys::function_text, keys::symbols).of(Naming::Function),
    end!("srcline_from", "From Source:Line", source, keys::line, keys::line_text, keys::lines),
    end!("srcline_to", "To Source:Line", target, keys::line, keys::line_text, keys::lines),
    end!("addr_from", "Source Address", source, keys::offset, keys::offset_text, keys::symbols),
    end!("addr_to", "Target Address", target, keys::offset, keys::offset_text, keys::symbols),
    of_flags("mispredict", "Branch Mispredicted", prediction, |_, value| ["N/A", "N", "Y"][value as usize].into()),
    of_flags("abort", "Transaction abort", |s, row| flags(s, row).aborted().into(), |_, set| letter(set, "A")),
    of_flags("in_tx", "Branch in transaction", |s, row| flags(s, row).in_transaction().into(), |_, s| letter(s, "T")),
    of_flags("cycles", "Basic Block Cycles", |scope, row| flags(scope, row).cycles().into(), cycles_text),
];

const fn of_flags(
    name: &'static str,
    header: &'static str,
    value: fn(&Scope, &Row) -> u64,
    text: fn(&Scope, u64) -> String,
) -> SortKey {
    fn demand(needs: &mut Needs, _: &mut Detail) {
        needs.unit = Unit::Branches;
        needs.add(Attribute::BranchFlags);
    }
    SortKey::new(name, header, Value::Sample(value), text).numeric().demanding(demand)
}

fn source(scope: &Scope, row: &Row) -> Frame {
    keys::frame_of(scope, row, Attribute::BranchSource)
}

fn target(scope: &Scope, row: &Row) -> Frame {
    scope.names.own_frame(row.location)
}

fn flags(scope: &Scope, row: &Row) -> BranchFlags {
    BranchFlags(keys::word(scope, row, Attribute::BranchFlags))
}

fn prediction(scope: &Scope, row: &Row) -> u64 {
    let flags = flags(scope, row);
    if flags.mispredicted() { 2 } else { flags.predicted().into() }
}

fn letter(set: u64, letter: &str) -> String {
    if set == 0 { "." } else { letter }.into()
}

fn cycles_text(_: &Scope, cycles: u64) -> String {
    if cycles == 0 { "-".into() } else { cycles.to_string() }
}
