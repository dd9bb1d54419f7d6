//! Trace kept against the number of threads, as SVG.

use plotters::prelude::*;

/// A rival's name, and for each number of threads the percentage that it kept.
pub type Line = (String, Vec<(u32, f64)>);

const COLOURS: [RGBColor; 4] = [
    RGBColor(0, 90, 181),
    RGBColor(220, 50, 32),
    RGBColor(110, 190, 255),
    RGBColor(255, 170, 90),
];

/// One panel for each case.
pub fn kept(panels: &[(&str, Vec<Line>)]) -> String {
    const COLUMNS: usize = 3;
    let (mut svg, rows) = (String::new(), panels.len().div_ceil(COLUMNS));
    let page = SVGBackend::with_string(&mut svg, (960, 320 * rows as u32)).into_drawing_area();
    page.fill(&WHITE).unwrap();
    for (index, (area, (case, lines))) in page
        .split_evenly((rows, COLUMNS))
        .iter()
        .zip(panels)
        .enumerate()
    {
        let mut chart = ChartBuilder::on(area)
            .caption(case, ("sans-serif", 20))
            .margin(14)
            .x_label_area_size(40)
            .y_label_area_size(48)
            .build_cartesian_2d(0..4_u32, 0.0..102.0)
            .unwrap();
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(1)
            .x_desc("threads")
            .y_desc("time traced, %");
        let (threads, percent) = (
            |order: &u32| (1 << order).to_string(),
            |kept: &f64| format!("{kept:.0}"),
        );
        mesh.x_label_formatter(&threads)
            .y_label_formatter(&percent)
            .draw()
            .unwrap();
        // In reverse, so that the first line is drawn on top.
        for ((name, points), colour) in lines.iter().zip(COLOURS).rev() {
            let style = colour.stroke_width(2).filled();
            let points = points
                .iter()
                .map(|(threads, kept)| (threads.ilog2(), *kept));
            let series = chart
                .draw_series(LineSeries::new(points, style).point_size(3))
                .unwrap();
            series
                .label(name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 16, y)], style));
        }
        if index == 0 {
            let mut legend = chart.configure_series_labels();
            legend
                .position(SeriesLabelPosition::LowerLeft)
                .draw()
                .unwrap();
        }
    }
    drop(page);
    svg
}
