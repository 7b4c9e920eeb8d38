//! The options of a launch, as people type them and as the environment carries them.

use std::ffi::{CStr, OsString};
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::tap::FaultSpec;

/// Names the built-in device. Its presence is what switches that device on.
pub const DEVICE_VARIABLE: &CStr = c"FERROCE_DEVICE";
const NAME_VARIABLE: &str = match DEVICE_VARIABLE.to_str() {
    Ok(name) => name,
    Err(_) => unreachable!(),
};
const NETDEV_VARIABLE: &str = "FERROCE_NETDEV";
const PKEYS_VARIABLE: &str = "FERROCE_PKEYS";
const FAULT_VARIABLE: &str = "FERROCE_FAULT";
const CAPTURE_VARIABLE: &str = "FERROCE_CAPTURE";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub name: DeviceName,
    pub netdev: Option<String>,
    pub pkeys: PkeyTable,
    pub fault: Option<FaultSpec>,
    pub capture: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{variable}: {problem}")]
pub struct OptionError {
    variable: &'static str,
    problem: String,
}

impl Options {
    pub fn from_environment() -> Result<Self, OptionError> {
        Self::from_variables(|variable| std::env::var_os(variable))
    }

    /// Every variable that carries an option; `None` must be unset.
    pub fn variables(&self) -> Vec<(&'static str, Option<OsString>)> {
        let pkeys = (self.pkeys != PkeyTable::default()).then(|| self.pkeys.to_string());
        vec![
            (NAME_VARIABLE, Some(self.name.as_str().into())),
            (NETDEV_VARIABLE, self.netdev.clone().map(Into::into)),
            (PKEYS_VARIABLE, pkeys.map(Into::into)),
            (FAULT_VARIABLE, self.fault.as_ref().map(|fault| fault.to_string().into())),
            (CAPTURE_VARIABLE, self.capture.clone().map(Into::into)),
        ]
    }

    fn from_variables(get: impl Fn(&str) -> Option<OsString>) -> Result<Self, OptionError> {
        let get = |variable| (variable, get(variable).filter(|value| !value.is_empty()));
        Ok(Self {
            name: parse(get(NAME_VARIABLE))?.unwrap_or_default(),
            netdev: parse(get(NETDEV_VARIABLE))?,
            pkeys: parse(get(PKEYS_VARIABLE))?.unwrap_or_default(),
            fault: parse(get(FAULT_VARIABLE))?,
            capture: get(CAPTURE_VARIABLE).1.map(PathBuf::from),
        })
    }
}

fn parse<T: FromStr<Err: fmt::Display>>(
    (variable, value): (&'static str, Option<OsString>),
) -> Result<Option<T>, OptionError> {
    let parsed = value.map(|value| value.to_string_lossy().parse::<T>()).transpose();
    parsed.map_err(|problem| OptionError { variable, problem: problem.to_string() })
}

/// A name that is safe as a file name, and in the `name:port` lists that programs take.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceName(String);

impl DeviceName {
    const MAX_LEN: usize = 63;

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for DeviceName {
    fn default() -> Self {
        Self("ferroce0".into())
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl FromStr for DeviceName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim();
        let allowed = |letter: char| letter.is_ascii_alphanumeric() || "_-.".contains(letter);
        if name.len() > Self::MAX_LEN
            || !name.starts_with(|first: char| first.is_ascii_alphanumeric())
            || !name.chars().all(allowed)
        {
            return Err(format!(
                "a device name is a letter or digit, then up to {} letters, digits, '_', '-' or '.'",
                Self::MAX_LEN - 1
            ));
        }
        Ok(Self(name.into()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PkeyTable(Vec<u16>);

impl PkeyTable {
    const MAX_LEN: usize = 128;

    pub fn as_slice(&self) -> &[u16] {
        &self.0
    }
}

impl Default for PkeyTable {
    fn default() -> Self {
        Self(vec![0xffff])
    }
}

impl fmt::Display for PkeyTable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<_> = self.0.iter().map(|key| format!("{key:#06x}")).collect();
        keys.join(",").fmt(formatter)
    }
}

impl FromStr for PkeyTable {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words = text.split([',', ' ', '\t']).filter(|word| !word.is_empty());
        let keys = words.map(parse_pkey).collect::<Result<Vec<_>, _>>()?;
        if !(1..=Self::MAX_LEN).contains(&keys.len()) {
            return Err(format!("give 1 to {} P_Keys, such as 0xffff,0x8001", Self::MAX_LEN));
        }
        Ok(Self(keys))
    }
}

fn parse_pkey(word: &str) -> Result<u16, String> {
    let number = match word.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u16::from_str_radix(digits, 16),
        None => word.parse(),
    };
    match number {
        Ok(0 | 0x8000) => Err(format!("P_Key {word} names partition 0, which is invalid")),
        Ok(key) => Ok(key),
        Err(_) => Err(format!("{word:?} is not a 16-bit number; write it as 0x8001 or 32769")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pkeys_are_taken_as_people_type_them() {
        let table: PkeyTable = " 0XFFFF, 32769 0x2,".parse().unwrap();
        assert_eq!(table.as_slice(), [0xffff, 0x8001, 2]);
        for bad in ["", "0", "0x8000", "0x10000", "ffff", "-1", &"1,".repeat(129)] {
            assert!(bad.parse::<PkeyTable>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_name_cannot_leave_its_directory() {
        for bad in ["", ".", "..", "a/b", "a b", "a:1", "-a", &"a".repeat(64)] {
            assert!(bad.parse::<DeviceName>().is_err(), "{bad}");
        }
        assert_eq!("mlx5_0".parse::<DeviceName>().unwrap().as_str(), "mlx5_0");
    }

    #[test]
    fn options_survive_the_environment() {
        let options = Options {
            name: "soft1".parse().unwrap(),
            netdev: Some("eth0".into()),
            pkeys: "0x8001,2".parse().unwrap(),
            fault: "drop=1%,seed=7".parse().ok(),
            capture: Some("/a b.pcap".into()),
        };
        for options in [options, Options::default()] {
            let variables = options.variables();
            let get = |name: &str| variables.iter().find(|entry| entry.0 == name)?.1.clone();
            assert_eq!(Options::from_variables(get), Ok(options));
        }
    }
}
