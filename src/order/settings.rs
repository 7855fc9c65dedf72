//! What a user can choose about splitting.

use rbolt_passes::layout::cdsplit::Parameters;

/// How functions are split.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SplitStrategy {
    /// Into hot, warm and cold parts, by CDSplit
    #[default]
    #[value(name = "cdsplit")]
    CdSplit,
    /// Into the blocks that ran and those that didn't
    Profile2,
    /// Not at all
    None,
}

/// CDSplit's constants.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "CDSplit")]
pub struct Scoring {
    /// A jump scores count / (length + 1)^POWER
    #[arg(long, value_name = "POWER", default_value_t = Self::default().jump_power, value_parser = |text: &str| number(text, 1.0))]
    pub jump_power: f64,
    /// A call scores SCALE * count / (length + 1)^POWER
    #[arg(long, value_name = "POWER", default_value_t = Self::default().call_power, value_parser = |text: &str| number(text, 1.0))]
    pub call_power: f64,
    /// What calls weigh beside jumps
    #[arg(long, value_name = "SCALE", default_value_t = Self::default().call_scale, value_parser = |text: &str| number(text, 1e6))]
    pub call_scale: f64,
}

impl Default for Scoring {
    fn default() -> Self {
        let Parameters {
            jump_power,
            call_power,
            call_scale,
        } = Parameters::default();
        Self {
            jump_power,
            call_power,
            call_scale,
        }
    }
}

fn number(text: &str, limit: f64) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|number| (0.0..=limit).contains(number))
        .ok_or_else(|| format!("it must be a number from 0 to {limit}"))
}
