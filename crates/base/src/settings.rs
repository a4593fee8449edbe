//! The user's own `settings.toml`, which holds all that no project may decide for them.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Code, Error};
use crate::folders::settings_file;
use crate::text::decode_strictly;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UserSettings {
    /// Where host variables may go, as `VARIABLE=HOST`.
    pub consent: Vec<String>,
    pub budget: DefaultBudget,
    pub trust: Vec<TrustedProject>,
}

/// For an open-ended paid run that has no budget of its own.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DefaultBudget {
    pub usd: Option<f64>,
    pub tokens: Option<u64>,
    pub attempts: Option<u64>,
}

/// What one project may do beyond its sandbox.
#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct TrustedProject {
    pub project: PathBuf,
    pub may: Vec<String>,
}

impl UserSettings {
    /// Read them only when they are needed, so that a fault in them stops no other run.
    pub fn load() -> Result<Self, Error> {
        settings_file().map_or_else(|| Ok(Self::default()), |path| Self::read(&path))
    }

    /// A file that is missing sets nothing.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let settings: Self = toml::from_str(&text_of(path)?).map_err(|error| {
            Error::new(Code::InvalidInput, format!("{}: {error}", path.display())).hint(
                "it takes consent = [\"BILLING_KEY=billing.example.com\"] and \
                 budget = { usd = 20 }, above any [[trust]]",
            )
        })?;
        let DefaultBudget {
            usd,
            tokens,
            attempts,
        } = settings.budget;
        if usd.is_some_and(|usd| !usd.is_normal() || usd < 0.0)
            || [tokens, attempts].contains(&Some(0))
        {
            let message = format!("{}: a `budget` must be above 0", path.display());
            return Err(Error::new(Code::InvalidInput, message).hint("write budget = { usd = 20 }"));
        }
        Ok(settings)
    }
}

impl TrustedProject {
    /// Adds this at the end of the file, so that all that the user wrote stays as it is.
    pub(crate) fn append_to(self, path: &Path) -> anyhow::Result<()> {
        #[derive(Serialize)]
        struct Addition {
            trust: [TrustedProject; 1],
        }
        let addition = toml::to_string_pretty(&Addition { trust: [self] })?;
        let whole = format!("{}\n{addition}", text_of(path)?);
        toml::from_str::<UserSettings>(&whole)?;
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        // It is written in place, since the file is often a link into the user's dotfiles.
        Ok(fs::File::create(path)?.write_all(whole.trim_start().as_bytes())?)
    }
}

fn text_of(path: &Path) -> Result<String, Error> {
    let bytes = match fs::read(path) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
        Err(error) => {
            let message = format!("cannot read {}: {error}", path.display());
            return Err(Error::new(Code::System, message));
        }
    };
    let text = decode_strictly(&bytes).map_err(|fault| fault.in_file(path.display()))?;
    Ok(text.into_owned())
}
