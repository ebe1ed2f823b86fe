//! The graph as the script reads it.
//!
//! Each part is JSON in a `<metadata>` element, and so is never taken for code or markup. The parts are cut into pieces
//! because libxml2, which many viewers use, refuses a text of over ten megabytes.

use perfx_profile::query::{Category, FlameBox};
use serde_json::{Value, json};

use super::*;
use crate::export::Numbering;

const LONGEST_PIECE: usize = 4 << 20;

pub fn json(picture: &Picture) -> String {
    let mut json = Vec::new();
    json.format(format_args!("{{\"about\":{},", about(picture)));
    write_labels(picture.graph, &mut json);
    write_runs(picture, &mut json);
    let json = String::from_utf8_lossy(json.text("}"));
    let (mut rest, mut out) = (&*json, String::new());
    while !rest.is_empty() {
        let piece;
        (piece, rest) = rest.split_at(rest.floor_char_boundary(LONGEST_PIECE));
        out.extend(["<metadata>", &markup(piece), "</metadata>\n"]);
    }
    out
}

fn about(picture: &Picture) -> Value {
    let Picture { graph, page } = picture;
    json!({
        "total": graph.total.period,
        "samples": graph.total.samples,
        "base": page.base.as_ref().map(|_| graph.total.base),
        "isTime": picture.is_time(),
        "isWhole": graph.is_whole,
        "categories": Category::ALL.map(|category| (category != Category::Other && page.quantity.is_some()).then(|| category.name())),
        "rootPaint": Category::Other as usize,
        "margin": MARGIN,
        "headerHeight": HEADER_HEIGHT,
        "rowHeight": ROW_HEIGHT,
        "padding": PADDING,
        "narrowestDrawn": NARROWEST_DRAWN,
        "shortestLabel": SHORTEST_LABEL,
    })
}

/// `labels` has three numbers for each: a caption, the text of a source file, and a line. `captions` has five: the
/// texts of a name, its [`Stem`] and a binary, a category, and the stem's own length. Text 0 is empty.
fn write_labels(graph: &FlameGraph, out: &mut Vec<u8>) {
    let (mut texts, mut captions) = (Numbering::<Cow<str>>::default(), Numbering::default());
    texts.number("".into());
    let labels = Vec::from_iter(graph.labels.iter().flat_map(|label| {
        let (file, line) = label.line.unwrap_or_default();
        [captions.number(label.caption), texts.number(escape(file)), line]
    }));
    let captions = Vec::from_iter(captions.values.iter().flat_map(|caption| {
        let name = escape(&caption.name);
        let stem = Stem::new(&name);
        let [name, stem_text, file] = [name, stem.text.into(), escape(&caption.file)].map(|text| texts.number(text));
        [name, stem_text, file, caption.category as u32, stem.own_length as u32]
    }));
    out.format(format_args!(
        "\"texts\":{},\"captions\":{},\"labels\":{},",
        json!(texts.values),
        json!(captions),
        json!(labels)
    ));
}

/// Most boxes are just as wide as the one above. A run of such boxes is one array: its depth below the root, its distance from the
/// left of its parent or the right of its last sibling, its period, samples and base period, its last box's own period
/// and own base period, its paint or -1 for that of each category, and then the label of each box.
fn write_runs(picture: &Picture, out: &mut Vec<u8>) {
    let goes_on = |a: &FlameBox<u32>, b: &FlameBox<u32>| {
        b.depth == a.depth + 1 && a.total == b.total && a.own == Costs::default()
    };
    // By depth, where the next box would start.
    let mut edges = vec![0];
    out.text("\"runs\":[");
    for (index, run) in picture.graph.boxes[1..].chunk_by(goes_on).enumerate() {
        let (first, last) = (run[0], run[run.len() - 1]);
        let (total, depth) = (first.total, first.depth - 1);
        let gap = first.start.saturating_sub(edges[depth]);
        edges.truncate(depth);
        edges.resize(last.depth, first.start.saturating_add(total.period));
        edges.push(first.start);
        out.text(if index == 0 { "[" } else { ",[" });
        for number in [depth as u64, gap, total.period, total.samples, total.base, last.own.period, last.own.base] {
            out.number(number, 0, b' ').text(",");
        }
        out.number(if picture.page.base.is_some() { picture.paint(&first) as i64 } else { -1 }, 0, b' ');
        run.iter().flat_map(|found| found.label).for_each(|label| _ = out.text(",").number(u64::from(label), 0, b' '));
        out.text("]");
    }
    out.text("]");
}
