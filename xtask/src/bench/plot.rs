//! The rows of the group `plot` as SVG line charts, with both axes logarithmic.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use super::row::Measured;
use super::table::size_label;

const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 400.0;
const LEFT: f64 = 64.0;
const RIGHT: f64 = WIDTH - 28.0;
const TOP: f64 = 68.0;
const BOTTOM: f64 = HEIGHT - 52.0;
/// Distinct under the common kinds of colour blindness.
const COLOURS: [&str; 3] = ["#d55e00", "#0072b2", "#777777"];

pub fn write_all(dir: &Path, results: &[Measured]) -> Result<()> {
    fs::create_dir_all(dir)?;
    for (name, title) in [
        ("latency", "Send latency between two processes (lower is better)"),
        ("bandwidth", "Send bandwidth between two processes (higher is better)"),
    ] {
        let prefix = format!("plot/{name}/");
        let wanted = |it: &&Measured| it.row.name.starts_with(&prefix) && it.is_complete();
        let points: Vec<_> = results.iter().filter(wanted).collect();
        ensure!(points.len() > 1, "too few {name} rows were measured to plot them");
        fs::write(dir.join(name).with_extension("svg"), chart(title, &points))?;
    }
    Ok(())
}

fn chart(title: &str, points: &[&Measured]) -> String {
    let size = |point: &Measured| point.row.size.expect("a plotted row has a size");
    let [smallest, largest] =
        [points[0], points[points.len() - 1]].map(|it| (size(it) as f64).log2());
    let x = |bytes: u64| {
        LEFT + (RIGHT - LEFT) * ((bytes as f64).log2() - smallest) / (largest - smallest)
    };
    let decades = || points.iter().flat_map(|it| &it.samples).map(|it| it.median().log10());
    let low = decades().fold(f64::MAX, f64::min).floor();
    let high = decades().fold(f64::MIN, f64::max).floor() + 1.0;
    let y = |figure: f64| BOTTOM - (BOTTOM - TOP) * (figure.log10() - low) / (high - low);

    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {HEIGHT}' \
         font-family='sans-serif' font-size='13'>\n\
         <rect width='{WIDTH}' height='{HEIGHT}' fill='white'/>\n\
         <text x='{LEFT}' y='24' font-size='16' font-weight='bold'>{title}</text>\n"
    );
    svg += &label(LEFT - 8.0, TOP - 18.0, "end", points[0].row.unit.symbol());
    svg += &label(LEFT.midpoint(RIGHT), HEIGHT - 10.0, "middle", "message size");
    for decade in low as i32..=high as i32 {
        let figure = 10f64.powi(decade);
        svg += &format!("<path d='M{LEFT} {:.1}H{RIGHT}' stroke='#ddd'/>\n", y(figure));
        svg += &label(LEFT - 8.0, y(figure) + 4.0, "end", &figure.to_string());
    }
    for point in points {
        svg += &label(x(size(point)), BOTTOM + 20.0, "middle", &size_label(size(point)));
    }
    for (index, ((name, _), colour)) in points[0].row.contenders.iter().zip(COLOURS).enumerate() {
        let mut line = String::new();
        for point in points {
            let (x, y) = (x(size(point)), y(point.samples[index].median()));
            line += &format!("{x:.1},{y:.1} ");
            svg += &format!("<circle cx='{x:.1}' cy='{y:.1}' r='3' fill='{colour}'/>\n");
        }
        let (style, key) =
            (format!("stroke='{colour}' stroke-width='2'"), LEFT + 190.0 * index as f64);
        svg += &format!("<polyline points='{line}' fill='none' {style}/>\n");
        svg += &format!("<path d='M{key} 46h22' {style}/>\n");
        svg += &label(key + 28.0, 50.0, "start", name);
    }
    svg + "</svg>\n"
}

fn label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{text}</text>\n")
}

#[cfg(test)]
mod tests {
    use super::super::row::Samples;
    use super::super::rows;
    use super::*;

    #[test]
    fn every_point_is_drawn_within_the_axes() {
        let rows = rows::all().into_iter().filter(|row| row.is_named_by("plot/latency"));
        let measured = rows.map(|row| {
            let mut samples = vec![Samples::default(); row.contenders.len()];
            for (contender, base) in samples.iter_mut().zip([0.1, 0.3, 5.0]) {
                contender.push(base * (1.0 + row.size.unwrap() as f64 / 4096.0));
            }
            Measured { row, samples }
        });
        let measured: Vec<_> = measured.collect();
        let svg = chart("title", &measured.iter().collect::<Vec<_>>());
        for (attribute, range) in [("cx='", LEFT..=RIGHT), ("cy='", TOP..=BOTTOM)] {
            let value = |rest: &str| rest.split('\'').next().unwrap().parse().unwrap();
            let values: Vec<f64> = svg.split(attribute).skip(1).map(value).collect();
            assert_eq!(values.len(), 3 * measured.len());
            assert!(values.iter().all(|value| range.contains(value)), "{values:?}");
        }
    }
}
