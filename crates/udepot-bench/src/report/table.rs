//! The results as text, with tables in Markdown.

use clap::ValueEnum;
use comfy_table::presets::ASCII_MARKDOWN;
use comfy_table::{CellAlignment, Table};

use super::{Comparison, Report};
use crate::sample::PERCENTILES;
use crate::statistics::Spread;

const UNKNOWN: &str = "n/a";

impl Report<'_> {
    pub(crate) fn table(&self) -> String {
        let mut sections = vec![self.heading()];
        sections.extend(self.comparisons.iter().map(comparison));
        if !self.read_counts.is_empty() {
            sections.push(self.reads());
        }
        sections.extend(self.warnings.iter().map(|warning| format!("Warning: {warning}")));
        sections.join("\n\n")
    }

    fn heading(&self) -> String {
        let options = self.options;
        format!(
            "{} keys, {}-byte values, depth {}, {} handle, durability {}\n\
             {}, {} I/O, core {}, {}\n\
             Rounds: {}, of up to {} s. Figures: median (least to most)",
            options.keys,
            options.value_bytes,
            options.depth,
            spelling(&options.handle),
            spelling(&options.durability),
            self.backend,
            if self.direct_io { "direct" } else { "buffered" },
            self.core,
            self.fio_version,
            options.rounds,
            options.seconds,
        )
    }

    fn reads(&self) -> String {
        let disk = self.disk.as_deref().unwrap_or("disk");
        let header = ["GET", "count", &format!("reads each, by {disk}"), "reads each, by stats()"];
        let rows = self.read_counts.iter().map(|count| {
            vec![
                count.outcome.to_owned(),
                count.gets.to_string(),
                count.disk_reads_per_get.map_or(UNKNOWN.into(), |reads| format!("{reads:.4}")),
                format!("{:.4}", count.store_reads_per_get),
            ]
        });
        render(header.map(String::from).into(), rows)
    }
}

fn comparison(comparison: &Comparison) -> String {
    let ratio = format!("ratio to {}", comparison.baseline);
    let mut header: Vec<_> =
        [comparison.work, "op/s", &ratio, "CPU µs/op"].map(String::from).into();
    header.extend(PERCENTILES.map(|rank| format!("p{rank} µs")));
    header.push("bytes/IO".into());
    let rows = comparison.contenders.iter().map(|contender| {
        let is_baseline = contender.name == comparison.baseline;
        let mut row = vec![
            contender.name.to_owned(),
            spread(contender.operations_per_second, 0),
            if is_baseline { String::new() } else { spread(contender.ratio_to_baseline, 2) },
            spread(contender.cpu_us_per_operation, 2),
        ];
        row.extend(contender.latency_us.map(|latency| format!("{:.1}", latency.median)));
        row.push(contender.io_bytes.map_or(UNKNOWN.into(), |bytes| format!("{:.0}", bytes.median)));
        row
    });
    render(header, rows)
}

fn render(header: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_preset(ASCII_MARKDOWN).set_header(header).add_rows(rows);
    for figures in table.column_iter_mut().skip(1) {
        figures.set_cell_alignment(CellAlignment::Right);
    }
    table.to_string()
}

fn spread(Spread { median, min, max }: Spread, decimals: usize) -> String {
    format!("{median:.decimals$} ({min:.decimals$} to {max:.decimals$})")
}

/// How the command line spells a choice.
fn spelling(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().expect("no choice is hidden").get_name().to_owned()
}
