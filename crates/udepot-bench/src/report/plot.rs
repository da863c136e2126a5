//! The results as SVG.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::comparison::Summary;
use super::figure::Sweep;
use super::table::number;

const WIDTH: u32 = 760;
const FONT: (&str, u32) = ("sans-serif", 16);
const TITLE_FONT: (&str, u32) = ("sans-serif", 20);
const OURS: RGBColor = RGBColor(0, 114, 178);
const THEIRS: RGBColor = RGBColor(170, 170, 170);
const SERIES: [RGBColor; 4] = [OURS, RGBColor(0, 158, 115), RGBColor(230, 159, 0), BLACK];
const RATE: &str = "thousands of operations a second";

pub(super) fn file_name(work: &str) -> String {
    let words = work.split(|letter: char| !letter.is_ascii_alphanumeric());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-").to_lowercase() + ".svg"
}

/// A bar for each contender's median rate, with a line from its least to its most.
pub(super) fn bars(Summary { work, contenders, .. }: &Summary) -> Result<String> {
    let rates: Vec<_> =
        contenders.iter().map(|one| one.operations_per_second.scaled(1e-3)).collect();
    let (most, rows) = (rates.iter().map(|rate| rate.max).fold(0.0, f64::max), rates.len());
    let mut svg = String::new();
    {
        let area =
            SVGBackend::with_string(&mut svg, (WIDTH, 110 + 32 * rows as u32)).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .caption(work, TITLE_FONT)
            .margin(12)
            .margin_left(250)
            .x_label_area_size(44)
            .build_cartesian_2d(0.0..most * 1.15, 0.0..rows as f64)?;
        let mut mesh = chart.configure_mesh();
        mesh.disable_mesh().label_style(FONT).x_label_formatter(&|rate| format!("{rate:.0}"));
        mesh.x_labels(7).x_desc(RATE).draw()?;
        let anchored = |side| TextStyle::from(FONT.into_font()).pos(Pos::new(side, VPos::Center));
        for (row, (contender, rate)) in contenders.iter().zip(rates).enumerate() {
            let (y, name) = ((rows - row) as f64 - 0.5, contender.name.as_str());
            let colour = if name.starts_with("uDepot") { OURS } else { THEIRS };
            chart.draw_series([Rectangle::new(
                [(0.0, y - 0.35), (rate.median, y + 0.35)],
                colour.filled(),
            )])?;
            chart.draw_series([PathElement::new([(rate.min, y), (rate.max, y)], BLACK)])?;
            let ((left, middle), (right, _)) =
                (chart.backend_coord(&(0.0, y)), chart.backend_coord(&(rate.max, y)));
            area.draw_text(name, &anchored(HPos::Right), (left - 8, middle))?;
            area.draw_text(&number(rate.median), &anchored(HPos::Left), (right + 6, middle))?;
        }
        area.present()?;
    }
    Ok(svg)
}

/// A line for each contender's median rate, over the depths.
pub(super) fn lines(Sweep { work, points }: &Sweep) -> Result<String> {
    let contenders = &points[0].1.contenders;
    let line = |place: usize| {
        points.iter().map(move |(depth, point)| {
            (depth.ilog2(), point.contenders[place].operations_per_second.median / 1e3)
        })
    };
    let (right, most) = (0..contenders.len())
        .flat_map(line)
        .fold((1, 0.0), |(right, most), (x, y)| (x.max(right), y.max(most)));
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (WIDTH, 420)).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .caption(work, TITLE_FONT)
            .margin(16)
            .x_label_area_size(44)
            .y_label_area_size(60)
            .build_cartesian_2d(0..right, 0.0..most * 1.1)?;
        chart
            .configure_mesh()
            // Asking for no light lines sends plotters into an endless loop on an axis of integers.
            .light_line_style(TRANSPARENT)
            .label_style(FONT)
            .x_label_formatter(&|power| (1u32 << power).to_string())
            .y_label_formatter(&|rate| format!("{rate:.0}"))
            .x_desc("operations in flight")
            .y_desc(RATE)
            .draw()?;
        for (place, (contender, colour)) in contenders.iter().zip(SERIES.iter().cycle()).enumerate()
        {
            let style = colour.stroke_width(2);
            chart
                .draw_series(LineSeries::new(line(place), style))?
                .label(&contender.name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::UpperLeft)
            .label_font(FONT)
            .background_style(WHITE)
            .draw()?;
        area.present()?;
    }
    Ok(svg)
}
