//! OME has only the axes Z, C and T. A "modulo" annotation folds a further one, such as lifetime, into one of them.

use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Deserialize, Default)]
pub struct Annotations {
    #[serde(rename = "XMLAnnotation", default)]
    all: Vec<Annotation>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub struct Reference {
    #[serde(rename = "@ID")]
    id: String,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Annotation {
    #[serde(rename = "@ID")]
    id: String,
    #[serde(rename = "Value")]
    value: Value,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "PascalCase")]
struct Value {
    modulo: Modulo,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "PascalCase")]
struct Modulo {
    modulo_along_z: Option<Along>,
    modulo_along_c: Option<Along>,
    modulo_along_t: Option<Along>,
}

/// It has either a range or labels.
#[derive(Deserialize, Default)]
#[serde(default)]
struct Along {
    #[serde(rename = "@Type")]
    kind: String,
    #[serde(rename = "@Start")]
    start: Option<f64>,
    #[serde(rename = "@End")]
    end: f64,
    #[serde(rename = "@Step")]
    step: Option<f64>,
    #[serde(rename = "Label")]
    labels: Vec<IgnoredAny>,
}

impl Along {
    /// With tifffile's letter.
    fn axis(&self) -> (char, u64) {
        let letter = match &*self.kind {
            "angle" => 'A',
            "phase" => 'P',
            "tile" => 'R',
            "lifetime" => 'H',
            "lambda" => 'E',
            _ => 'Q',
        };
        let in_range = |start: f64| ((self.end - start) / self.step.unwrap_or(1.0) + 1.0).round() as u64;
        (letter, self.start.map_or(self.labels.len() as u64, in_range))
    }
}

impl Annotations {
    /// Splits out the axes that an image's annotations fold into others. `None` if a length does not divide.
    pub fn split(&self, axes: &[(char, u64)], references: &[Reference]) -> Option<Vec<(char, u64)>> {
        let mut all = Vec::new();
        for &(letter, length) in axes {
            let mut own = self.all.iter().filter(|it| references.iter().any(|own| own.id == it.id));
            let inner = own.find_map(|Annotation { value: Value { modulo }, .. }| match letter {
                'Z' => modulo.modulo_along_z.as_ref(),
                'C' => modulo.modulo_along_c.as_ref(),
                _ => modulo.modulo_along_t.as_ref(),
            });
            match inner.map(Along::axis) {
                None => all.push((letter, length)),
                Some(inner) if length.checked_rem(inner.1)? == 0 => {
                    all.extend([(letter, length / inner.1), inner])
                }
                Some(_) => return None,
            }
        }
        Some(all)
    }
}
