//! A flame graph as one SVG file, with the whole at the top.
//!
//! The file holds the graph twice. Its visible boxes are plain shapes, for viewers that run no scripts. All its boxes
//! are JSON, from which `flamegraph/script.js` draws whatever is in view. Either way only wide boxes get elements of
//! their own, and the narrow ones share a path for each colour, so that a browser has little to lay out.

mod data;
mod stem;

use std::borrow::Cow;

use perfx_profile::query::{Category, Costs, FlameBox, FlameGraph, FlameLabel};
use stem::Stem;

use crate::export::Quantity;
use crate::text::{Text, escape};

/// How many boxes a picture should hold at most.
pub const MOST_BOXES: usize = 250_000;

/// Lengths in pixels. The script is told them too.
const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const HEADER_HEIGHT: usize = 80;
const ROW_HEIGHT: usize = 17;
const PADDING: f64 = 3.0;
/// Of the style sheet's font.
const CHARACTER_WIDTH: f64 = 6.63;
const NARROWEST_DRAWN: f64 = 0.5;
const NARROWEST_ALONE: f64 = 8.0;
/// Fewer characters say nothing.
const SHORTEST_LABEL: usize = 3;

/// The style sheet has a class `cN` for each paint: first the categories, and then these.
const TRENDS: [&str; 7] =
    ["shrank by half", "by a fifth", "a little", "same share", "grew a little", "by a quarter", "doubled or new"];
/// The [growth](FlameGraph::growth) at which each stronger colour starts.
const TREND_STEPS: [f64; 3] = [0.05, 0.2, 0.5];

/// What a picture says beside its boxes.
pub struct Page {
    /// Its heading.
    pub title: String,
    /// What the periods measure; `None` for folded text.
    pub quantity: Option<Quantity>,
    /// What the profile is compared with.
    pub base: Option<String>,
    /// Whether the graph starts from the leaves.
    pub is_inverted: bool,
}

struct Picture<'a> {
    graph: &'a FlameGraph<'a>,
    page: &'a Page,
}

/// The text of the file.
pub fn svg(graph: &FlameGraph, page: &Page) -> Vec<u8> {
    let picture = Picture { graph, page };
    let ((boxes, rows), data) = rayon::join(|| picture.boxes(), || data::json(&picture));
    let height = HEADER_HEIGHT + rows * ROW_HEIGHT + MARGIN as usize;
    let mut out = Vec::with_capacity(boxes.len() + data.len() + (1 << 16));
    out.text("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<svg xmlns=\"http://www.w3.org/2000/svg\" ");
    out.format(format_args!("width=\"{WIDTH}\" height=\"{height}\" viewBox=\"0 0 {WIDTH} {height}\">\n"));
    out.format(format_args!("<title>{}</title>\n", markup(&escape(&page.title))));
    out.text("<style>\n").text(include_str!("flamegraph/style.css")).text("</style>\n");
    out.text("<rect class=\"paper\" width=\"100%\" height=\"100%\"/>\n<g id=\"boxes\">\n").extend(boxes);
    picture.header(out.text("</g>\n"));
    out.text(&data)
        .text("<script><![CDATA[\n")
        .text(include_str!("flamegraph/script.js"))
        .text("]]></script>\n</svg>\n");
    out
}

/// Text as XML has it. It must have no control characters.
fn markup(text: &str) -> Cow<'_, str> {
    // Whether a character may be one of these is seen from its first byte.
    if !text.bytes().fold(false, |any, byte| any | matches!(byte, b'&' | b'<' | b'>' | 0xef)) {
        return text.into();
    }
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}").into()
}

impl Picture<'_> {
    fn paint(&self, found: &FlameBox<u32>) -> usize {
        if self.page.base.is_none() {
            return self.graph.label(found).map_or(Category::Other, |label| label.caption.category) as usize;
        }
        let (growth, same) = (self.graph.growth(found.total), Category::ALL.len() + TREND_STEPS.len());
        let strength = TREND_STEPS.partition_point(|&step| step <= growth.abs());
        if growth < 0.0 { same - strength } else { same + strength }
    }

    /// The shapes, and how many rows they fill.
    fn boxes(&self) -> (Vec<u8>, usize) {
        let (graph, mut out, mut rows) = (self.graph, Vec::new(), 1);
        let scale = (WIDTH - 2.0 * MARGIN) / graph.total.period.max(1) as f64;
        let mut paths = vec![Vec::new(); Category::ALL.len() + TRENDS.len()];
        let whole = Shape { x: MARGIN, y: HEADER_HEIGHT, width: WIDTH - 2.0 * MARGIN };
        whole.draw(Category::Other as usize, "all", &self.cost_text(graph.total), &mut out);
        for found in graph.boxes.iter().filter(|found| found.total.period as f64 * scale >= NARROWEST_DRAWN) {
            let Some(label) = graph.label(found) else { continue };
            rows = rows.max(found.depth + 1);
            let (x, y) = (MARGIN + found.start as f64 * scale, HEADER_HEIGHT + found.depth * ROW_HEIGHT);
            let shape = Shape { x, y, width: found.total.period as f64 * scale };
            if shape.width < NARROWEST_ALONE {
                shape.trace(&mut paths[self.paint(found)]);
            } else {
                shape.draw(self.paint(found), &escape(&label.caption.name), &self.details(found, label), &mut out);
            }
        }
        for (paint, path) in paths.iter().enumerate().filter(|(_, path)| !path.is_empty()) {
            out.format(format_args!("<path class=\"c{paint}\" d=\"")).extend(path);
            out.text("\"/>\n");
        }
        (out, rows)
    }

    fn details(&self, found: &FlameBox<u32>, label: &FlameLabel) -> String {
        let line = label.line.map(|(file, line)| if line == 0 { file.into() } else { format!("{file}:{line}") });
        let file = Some(label.caption.file.to_string()).filter(|file| !file.is_empty());
        let place = String::from_iter(file.iter().chain(&line).map(|part| format!("{}\n", escape(part))));
        format!("{place}total {}\nself {}", self.cost_text(found.total), self.cost_text(found.own))
    }

    fn cost_text(&self, costs: Costs) -> String {
        let (before, after) = self.graph.shares(costs);
        let base = self.page.base.as_ref().map(|_| format!(", was {:.2}%", 100.0 * before));
        format!("{} ({:.2}%{})", self.amount(costs.period), 100.0 * after, base.unwrap_or_default())
    }

    fn is_time(&self) -> bool {
        self.page.quantity.as_ref().is_some_and(|quantity| quantity.is_time)
    }

    fn amount(&self, period: u64) -> String {
        match period {
            _ if !self.is_time() => period.to_string(),
            1_000_000_000.. => format!("{:.2} s", period as f64 / 1e9),
            _ => format!("{:.2} ms", period as f64 / 1e6),
        }
    }

    fn subtitle(&self) -> String {
        let (Self { graph, page }, total) = (self, self.graph.total);
        let mut parts = vec![match &page.quantity {
            Some(quantity) => {
                format!("{} of {} in {} samples", self.amount(total.period), quantity.event, total.samples)
            }
            None => format!("{} in all", self.amount(total.period)),
        }];
        parts.extend(page.is_inverted.then(|| "inverted, with callers below".into()));
        if let Some(base) = &page.base {
            parts.push(format!("{} in {base}", self.amount(total.base)));
            let gone = 100.0 * graph.shares(Costs { base: graph.vanished, ..Costs::default() }).0;
            let bound = if graph.is_whole { "" } else { "at least " };
            parts.extend((graph.vanished > 0).then(|| format!("{bound}{gone:.1}% of that is in stacks that are gone")));
        }
        parts.join(" · ")
    }

    /// The paints that need explaining, with their names.
    fn legend(&self) -> Vec<(usize, &'static str)> {
        if self.page.base.is_some() {
            return (Category::ALL.len()..).zip(TRENDS).collect();
        }
        let is_used = |category: &Category| self.graph.labels.iter().any(|label| label.caption.category == *category);
        let used = Category::ALL.into_iter().filter(|&category| category != Category::Other).filter(is_used);
        // Folded text does not tell programs from libraries.
        let is_vague = |category| category == Category::Program && self.page.quantity.is_none();
        used.map(|category| (category as usize, if is_vague(category) { "code" } else { category.name() })).collect()
    }

    fn header(&self, out: &mut Vec<u8>) {
        let clean = |text: &str| markup(&escape(text)).into_owned();
        out.format(format_args!(
            "<g id=\"header\">\n<rect class=\"paper\" width=\"100%\" height=\"{}\"/>\n\
             <text id=\"title\" x=\"{MARGIN}\" y=\"26\">{}</text>\n<text x=\"{MARGIN}\" y=\"46\">{}</text>\n",
            HEADER_HEIGHT - 2,
            clean(&self.page.title),
            clean(&self.subtitle()),
        ));
        let mut x = MARGIN;
        for (paint, name) in self.legend() {
            out.format(format_args!("<rect class=\"c{paint}\" x=\"{x:.0}\" y=\"57\" width=\"12\" height=\"12\"/>"));
            out.format(format_args!("<text x=\"{:.0}\" y=\"67\">{name}</text>\n", x + 17.0));
            x += 32.0 + CHARACTER_WIDTH * name.len() as f64;
        }
        out.text("</g>\n");
    }
}

#[derive(Clone, Copy)]
struct Shape {
    x: f64,
    y: usize,
    width: f64,
}

impl Shape {
    /// The width less a gap to the next box.
    fn inked_width(self) -> f64 {
        self.width - (self.width / 4.0).min(1.0)
    }

    fn draw(self, paint: usize, name: &str, details: &str, out: &mut Vec<u8>) {
        let Self { x, y, width } = self;
        out.format(format_args!("<g><title>{}\n{}</title><rect class=\"c{paint}\" ", markup(name), markup(details)));
        out.format(format_args!(
            "x=\"{x:.1}\" y=\"{y}\" width=\"{:.1}\" height=\"{}\"/>",
            self.inked_width(),
            ROW_HEIGHT - 1
        ));
        let room = ((width - 2.0 * PADDING) / CHARACTER_WIDTH) as usize;
        if room >= SHORTEST_LABEL {
            let label = if name.chars().count() <= room { name.into() } else { Stem::new(name).fitted(room) };
            out.format(format_args!("<text x=\"{:.1}\" y=\"{}\">{}</text>", x + PADDING, y + 12, markup(&label)));
        }
        out.text("</g>\n");
    }

    fn trace(self, path: &mut Vec<u8>) {
        let width = self.inked_width();
        path.text("M").hundredths(self.x, 0).text(" ").number(self.y as u64, 0, b' ').text("h").hundredths(width, 0);
        path.text("v").number(ROW_HEIGHT as u64 - 1, 0, b' ').text("h-").hundredths(width, 0).text("z");
    }
}
