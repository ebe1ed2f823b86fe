//! The graph as the script reads it.
//!
//! Each part is JSON in a `<metadata>` element, and so is never taken for code or markup. The parts are cut into pieces
//! because libxml2, which many viewers use, refuses a text of over ten megabytes.

use perfx_profile::query::{Category, FlameBox};
use rayon::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::export::Numbering;

const LONGEST_PIECE: usize = 4 << 20;

pub fn json(picture: &Picture) -> String {
    let head = || pieces(&format!("{{\"about\":{},{},", about(picture), labels(picture.graph)));
    let (head, runs) = rayon::join(head, || pieces(&String::from_utf8_lossy(runs(picture).text("}"))));
    head + &runs
}

fn pieces(mut rest: &str) -> String {
    let mut out = String::new();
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
fn labels(graph: &FlameGraph) -> String {
    let (mut texts, mut captions) = (Numbering::<Cow<str>>::default(), Numbering::default());
    texts.number("".into());
    let labels = Vec::from_iter(graph.labels.iter().flat_map(|label| {
        let (file, line) = label.line.unwrap_or_default();
        [captions.number(label.caption), texts.number(escape(file)), line]
    }));
    let stems: Vec<_> = captions.values.par_iter().map(|caption| Stem::new(&escape(&caption.name))).collect();
    let captions = Vec::from_iter(captions.values.iter().zip(stems).flat_map(|(caption, stem)| {
        let [name, stem_text, file] =
            [escape(&caption.name), stem.text.into(), escape(&caption.file)].map(|text| texts.number(text));
        [name, stem_text, file, caption.category as u32, stem.own_length as u32]
    }));
    format!("\"texts\":{},\"captions\":{},\"labels\":{}", json!(texts.values), json!(captions), json!(labels))
}

/// Most boxes are just as wide as the one above. A run of such boxes is one array: its depth below the root, its distance from the
/// left of its parent or the right of its last sibling, its period, samples and base period, its last box's own period
/// and own base period, its paint or -1 for that of each category, and then the label of each box.
fn runs(picture: &Picture) -> Vec<u8> {
    let goes_on = |a: &FlameBox<u32>, b: &FlameBox<u32>| {
        b.depth == a.depth + 1 && a.total == b.total && a.own == Costs::default()
    };
    // By depth, where the next box would start.
    let (mut edges, mut out) = (vec![0], Vec::new());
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
    out
}
