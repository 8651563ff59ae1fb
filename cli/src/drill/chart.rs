//! Database queries over time, with and without cacheguard: an SVG with a panel per disaster.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::HumanCount;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::cache::Side;
use super::disasters::Disaster;
use super::query_log::STEP;
use super::report::{Outcome, Report, Row};

const PANEL: (u32, u32) = (480, 266);
const HEADER: u32 = 64;
const FONT: &str = "sans-serif";
const TEXT: RGBColor = RGBColor(0x24, 0x29, 0x2f);
const GREY: RGBColor = RGBColor(0x65, 0x6d, 0x76);
const GRID: RGBColor = RGBColor(0xe6, 0xe9, 0xed);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// Vermilion, green, blue and purple, which stay apart for colour-blind readers.
fn colour(side: Side) -> RGBColor {
    match side {
        Side::Stock => RGBColor(0xd5, 0x5e, 0x00),
        Side::PlainPolicy => RGBColor(0x00, 0x9e, 0x73),
        Side::Cacheguard => RGBColor(0x00, 0x72, 0xb2),
        Side::NoPolicy => RGBColor(0xcc, 0x79, 0xa7),
    }
}

/// Finds out before the drill, and without touching the file, whether it can be written after.
pub fn check_destination(path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "--svg: {path:?} is a directory");
    if !path.exists() {
        tempfile::tempfile_in(Path::new(".").join(path).with_file_name(""))
            .with_context(|| format!("--svg: cannot write {path:?}"))?;
    }
    Ok(())
}

pub fn draw(report: &Report) -> Result<String> {
    let lines = report.disasters.len().div_ceil(2);
    let mut svg = String::new();
    {
        let size = (2 * PANEL.0, HEADER + PANEL.1 * u32::try_from(lines)?);
        let root = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        // Opaque, so that the picture reads the same on a dark page.
        root.fill(&WHITE)?;
        let (header, body) = root.split_vertically(HEADER);
        let title = format!("Database queries per {} ms", STEP.as_millis());
        header.draw_text(&title, &bold(24, TEXT), (16, 14))?;
        header.draw_text(&report.setup.to_string(), &regular(15, GREY), (16, 42))?;
        for (area, row) in body.split_evenly((lines, 2)).iter().zip(&report.disasters) {
            draw_panel(area, row)?;
        }
        root.present()?;
    }
    Ok(svg)
}

fn draw_panel(area: &Area<'_>, row: &Row) -> Result<()> {
    area.draw_text(&row.disaster.to_string(), &bold(19, TEXT), (16, 12))?;
    area.draw_text(&row.description, &regular(15, GREY), (16, 32))?;

    let timelines: Vec<_> = row
        .sides()
        .map(|(_, outcome)| &outcome.queries_per_100ms)
        .collect();
    let steps = timelines
        .iter()
        .map(|timeline| timeline.len())
        .fold(10, usize::max);
    let peak = timelines.into_iter().flatten().copied().fold(1, u64::max);
    let seconds = |step: usize| step as f64 * STEP.as_secs_f64();
    let mut chart = ChartBuilder::on(area)
        .margin_top(108)
        .margin_right(24)
        .x_label_area_size(28)
        .y_label_area_size(60)
        .build_cartesian_2d(0.0..seconds(steps), 0..peak + peak / 10 + 1)?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .light_line_style(TRANSPARENT)
        .max_light_lines(1)
        .bold_line_style(GRID)
        .axis_style(GRID)
        .label_style(regular(14, GREY))
        .x_labels(7)
        .y_labels(5)
        .x_label_formatter(&|time| format!("{} s", (time * 10.0).round() / 10.0))
        .y_label_formatter(&|&count| HumanCount(count).to_string())
        .draw()?;

    let legends = [(16, 51), (16, 69), (16, 87), (250, 87)];
    for ((side, outcome), position) in row.sides().zip(legends) {
        let points = outcome
            .queries_per_100ms
            .iter()
            .enumerate()
            .flat_map(|(step, &count)| [(seconds(step), count), (seconds(step + 1), count)]);
        let end = (seconds(outcome.queries_per_100ms.len()), 0);
        let colour = colour(side);
        let series = AreaSeries::new(points.chain([end]), 0, colour.mix(0.25));
        chart.draw_series(series.border_style(colour.stroke_width(2)))?;
        let legend = format!("{side}: {}", main_figure(row.disaster, outcome));
        area.draw_text(&legend, &bold(14, colour), position)?;
    }
    Ok(())
}

/// The figure that the disaster is about, which the curve alone may not show.
fn main_figure(disaster: Disaster, outcome: &Outcome) -> String {
    let (figure, words) = match disaster {
        Disaster::Breakdown | Disaster::Penetration => (outcome.queries, "in all"),
        Disaster::Avalanche => (outcome.peak_queries_per_second, "a second"),
        Disaster::Race | Disaster::Restart => (outcome.wrong_answers, "left stale"),
        Disaster::PriceChange | Disaster::SqlChange => (outcome.wrong_answers, "old prices"),
        Disaster::ColdStart | Disaster::ComposedPages => {
            (outcome.peak_concurrent_queries, "at once")
        }
        Disaster::Outage => (outcome.errors, "reads fail"),
        Disaster::SlowDatabase => {
            let p99 = outcome.slow_database.unwrap_or_default().cached_p99_ms;
            return format!("cached p99 {} ms", HumanCount(p99.round() as u64));
        }
    };
    format!("{} {words}", HumanCount(figure))
}

fn regular(size: u32, colour: RGBColor) -> TextStyle<'static> {
    (FONT, size).into_font().color(&colour)
}

fn bold(size: u32, colour: RGBColor) -> TextStyle<'static> {
    (FONT, size, FontStyle::Bold).into_font().color(&colour)
}
