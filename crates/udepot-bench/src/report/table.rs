//! The results as Markdown.

use comfy_table::Table;
use comfy_table::presets::ASCII_MARKDOWN;
use udepot_load::PERCENTILES;

use super::comparison::Summary;
use super::figure::{Figure, Sweep, Target};
use crate::statistics::Spread;

pub(super) fn figures(figures: &[Figure]) -> String {
    let rows = figures.iter().map(|Figure { name, measured, target, is_met }| {
        let target = target.map(|target| match target {
            Target::AtLeast(bound) => format!("at least {bound}"),
            Target::AtMost(bound) => format!("at most {bound}"),
        });
        let verdict = is_met.map_or("", |is_met| if is_met { "met" } else { "MISSED" });
        vec![name.clone(), spread(*measured), target.unwrap_or_default(), verdict.into()]
    });
    render(["Figure", "Measured", "Target", ""].map(String::from).into(), rows)
}

pub(super) fn comparison(Summary { work, baseline, contenders }: &Summary) -> String {
    let mut header: Vec<_> =
        [work, "Thousands a second", "Ratio", "CPU µs", "User µs"].map(String::from).into();
    header.extend(PERCENTILES.map(|rank| format!("p{rank} µs")));
    header.extend(["Bytes an I/O", "Disk reads each"].map(String::from));
    let median =
        |spread: Option<Spread>| spread.map_or(String::new(), |spread| number(spread.median));
    let rows = contenders.iter().map(|contender| {
        let mut row = vec![
            contender.name.clone(),
            spread(contender.operations_per_second.scaled(1e-3)),
            if contender.name == *baseline {
                "1".into()
            } else {
                spread(contender.ratio_to_baseline)
            },
            number(contender.cpu_us_per_operation.median),
            median(contender.user_us_per_operation),
        ];
        row.extend(contender.latency_us.map(median));
        row.extend([contender.io_bytes, contender.disk_reads_per_operation].map(median));
        row
    });
    render(header, rows)
}

pub(super) fn sweep(Sweep { work, points }: &Sweep) -> String {
    let mut header = vec![format!("{work}: thousands a second, and median µs")];
    header.extend(points[0].1.contenders.iter().map(|contender| contender.name.clone()));
    let rows = points.iter().map(|(depth, point)| {
        let cells = point.contenders.iter().map(|contender| {
            let latency = contender.latency_us[0].map_or(f64::NAN, |latency| latency.median);
            format!("{}, {}", spread(contender.operations_per_second.scaled(1e-3)), number(latency))
        });
        [depth.to_string()].into_iter().chain(cells).collect()
    });
    render(header, rows)
}

fn render(header: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    Table::new().load_preset(ASCII_MARKDOWN).set_header(header).add_rows(rows).to_string()
}

/// About three digits.
pub(super) fn number(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|&&step| value.abs() < step).count();
    format!("{value:.decimals$}")
}

fn spread(Spread { median, min, max }: Spread) -> String {
    if min == max {
        number(median)
    } else {
        format!("{} ({} to {})", number(median), number(min), number(max))
    }
}
