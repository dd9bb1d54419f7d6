//! Words for a person, which may mention settings without knowing what they are called.
//!
//! The library has a method for each setting, and the program a flag. So a message holds a
//! placeholder from [`mention`], and whoever shows the message supplies the name. Placeholders are
//! Unicode's noncharacters, which exist for such use, and which `{:?}` escapes in a user's text.

use std::fmt;

/// There are 32 noncharacters in a row, and one at the end of each of 17 planes.
const fn placeholder(setting: Setting) -> char {
    let code = match setting as u32 {
        index @ ..32 => 0xfdd0 + index,
        index => (index - 32) << 16 | 0xffff,
    };
    char::from_u32(code).expect("there are too many settings")
}

macro_rules! settings {
    ($($variant:ident $placeholder:ident $name:literal,)*) => {
        /// Something that a caller can choose, and that a message may mention.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Setting {
            $(#[doc = concat!("`", $name, "`.")] $variant,)*
        }

        impl Setting {
            const ALL: &[Self] = &[$(Self::$variant),*];

            /// What the library calls it.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => concat!("`", $name, "`"),)*
                }
            }
        }

        /// The placeholder of each [`Setting`], for `format!`.
        pub mod mention {
            $(pub const $placeholder: char = super::placeholder(super::Setting::$variant);)*
        }
    };
}

settings! {
    Event EVENT "Recorder::event",
    Period PERIOD "Recorder::period",
    RingSizes RING_SIZES "RingSizes",
    Filter FILTER "Recorder::filter",
    Processes PROCESSES "Target::Processes",
    Threads THREADS "Target::Threads",
    AllCpus ALL_CPUS "Target::Cpus(None)",
    Cpus CPUS "Target::Cpus",
    PerThread PER_THREAD "Recorder::per_thread",
    Output OUTPUT "Recorder::output",
    MaxSize MAX_SIZE "Recorder::max_bytes",
    Bundle BUNDLE "Recorder::bundle",
    NoBuildIds NO_BUILD_IDS "Recorder::build_ids(false)",
    Lossless LOSSLESS "Recorder::lossless",
    Staging STAGING "Recorder::staging_bytes",
    Priority PRIORITY "Recorder::priority",
    FlushInterval FLUSH_INTERVAL "Recorder::flush_interval",
    Snapshots SNAPSHOTS "Recorder::snapshots",
    SnapshotAtExit SNAPSHOT_AT_EXIT "Snapshots::at_exit",
    SnapshotOnFailure SNAPSHOT_ON_FAILURE "Snapshots::on_failure",
    SnapshotRequest SNAPSHOT_REQUEST "Command::Snapshot",
    Schedule SCHEDULE "Recorder::schedule",
    Control CONTROL "Recorder::control",
    SnapshotOn SNAPSHOT_ON "Recorder::snapshot_on",
    SlowerThan SLOWER_THAN "Recorder::slower_than",
    NoPtrace NO_PTRACE "Recorder::ptrace(false)",
    NoCache NO_CACHE "Recorder::build_id_cache(false)",
    SwitchOutput SWITCH_OUTPUT "Recorder::switch_output",
    SwitchMaxFiles SWITCH_MAX_FILES "Recorder::switch_max_files",
    TimestampFilename TIMESTAMP_FILENAME "Recorder::timestamp_filename",
    KernelImage KERNEL_IMAGE "Recorder::kernel_image",
    Compression COMPRESSION "Recorder::compression",
    User USER "Target::User",
    Switches SWITCHES "EventOptions::switches",
    Clock CLOCK "EventOptions::clock",
    Frequency FREQUENCY "EventOptions::frequency",
    CallGraph CALL_GRAPH "EventOptions::call_graph",
    Branches BRANCHES "EventOptions::branches",
    AuxSample AUX_SAMPLE "EventOptions::aux_sample_bytes",
    Cgroups CGROUPS "EventOptions::cgroups",
}

/// Something that a person should know. It is shown with the library's names for settings.
#[derive(Clone, PartialEq, Eq)]
pub struct Notice(String);

impl Notice {
    /// The text, to be made part of another notice.
    pub fn with_placeholders(&self) -> &str {
        &self.0
    }

    /// The text, with each setting that it mentions called what `name` gives.
    pub fn naming(&self, name: fn(Setting) -> &'static str) -> String {
        let mut text = String::new();
        for letter in self.0.chars() {
            match Setting::ALL.iter().find(|it| placeholder(**it) == letter) {
                Some(&setting) => text += name(setting),
                None => text.push(letter),
            }
        }
        text
    }
}

impl From<String> for Notice {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.naming(Setting::name))
    }
}

impl fmt::Debug for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.naming(Setting::name), f)
    }
}

#[cfg(test)]
mod tests {
    use super::mention::{CGROUPS, CONTROL, EVENT};
    use super::*;

    #[test]
    fn settings_get_the_readers_names_and_a_users_text_stays_text() {
        let path = format!("a{EVENT}");
        let notice = Notice::from(format!("{EVENT} or {CONTROL} {path:?}"));
        assert_eq!(
            notice.to_string(),
            r#"`Recorder::event` or `Recorder::control` "a\u{fdd0}""#
        );
        assert_eq!(notice.naming(|_| "-x"), r#"-x or -x "a\u{fdd0}""#);
        let notice = Notice::from(format!("{CGROUPS} {CGROUPS:?}"));
        assert_eq!(notice.naming(|_| "-G"), r"-G '\u{7ffff}'");
    }
}
