//! An attribute in words: its fields as `evlist -v` lists them, and a name for an event that was stored without one.

use crate::attr::{Attr, AttrFlags, PRECISE_SHIFT, kind};

const KINDS: [&str; 6] = ["HARDWARE", "SOFTWARE", "TRACEPOINT", "HW_CACHE", "RAW", "BREAKPOINT"];

/// By `config`: the event's name, and the end of the kernel's constant.
const HARDWARE: [(&str, &str); 10] = [
    ("cycles", "CPU_CYCLES"),
    ("instructions", "INSTRUCTIONS"),
    ("cache-references", "CACHE_REFERENCES"),
    ("cache-misses", "CACHE_MISSES"),
    ("branches", "BRANCH_INSTRUCTIONS"),
    ("branch-misses", "BRANCH_MISSES"),
    ("bus-cycles", "BUS_CYCLES"),
    ("stalled-cycles-frontend", "STALLED_CYCLES_FRONTEND"),
    ("stalled-cycles-backend", "STALLED_CYCLES_BACKEND"),
    ("ref-cycles", "REF_CPU_CYCLES"),
];
const SOFTWARE: [(&str, &str); 12] = [
    ("cpu-clock", "CPU_CLOCK"),
    ("task-clock", "TASK_CLOCK"),
    ("page-faults", "PAGE_FAULTS"),
    ("context-switches", "CONTEXT_SWITCHES"),
    ("cpu-migrations", "CPU_MIGRATIONS"),
    ("minor-faults", "PAGE_FAULTS_MIN"),
    ("major-faults", "PAGE_FAULTS_MAJ"),
    ("alignment-faults", "ALIGNMENT_FAULTS"),
    ("emulation-faults", "EMULATION_FAULTS"),
    ("dummy", "DUMMY"),
    ("bpf-output", "BPF_OUTPUT"),
    ("cgroup-switches", "CGROUP_SWITCHES"),
];
const CACHES: [(&str, &str); 7] = [
    ("L1-dcache", "L1D"),
    ("L1-icache", "L1I"),
    ("LLC", "LL"),
    ("dTLB", "DTLB"),
    ("iTLB", "ITLB"),
    ("branch", "BPU"),
    ("node", "NODE"),
];
/// One access, several, and the end of the kernel's constant.
const CACHE_OPERATIONS: [(&str, &str, &str); 3] =
    [("load", "loads", "READ"), ("store", "stores", "WRITE"), ("prefetch", "prefetches", "PREFETCH")];

impl Attr {
    /// The generic event's name and the kernel's constants for it.
    fn generic_event(&self) -> Option<(String, String)> {
        // On hybrid CPUs the upper half names the PMU.
        let config = self.config as u32 as usize;
        match self.kind {
            kind::HARDWARE => {
                HARDWARE.get(config).map(|(name, end)| (name.to_string(), format!("PERF_COUNT_HW_{end}")))
            }
            kind::SOFTWARE => {
                SOFTWARE.get(config).map(|(name, end)| (name.to_string(), format!("PERF_COUNT_SW_{end}")))
            }
            kind::HW_CACHE => {
                let (cache, cache_end) = CACHES.get(config & 0xff)?;
                let (one, several, operation_end) = CACHE_OPERATIONS.get(config >> 8 & 0xff)?;
                let (name, result) = match config >> 16 {
                    0 => (format!("{cache}-{several}"), "ACCESS"),
                    _ => (format!("{cache}-{one}-misses"), "MISS"),
                };
                let prefix = "PERF_COUNT_HW_CACHE";
                Some((name, format!("{prefix}_RESULT_{result} | {prefix}_OP_{operation_end} | {prefix}_{cache_end}")))
            }
            _ => None,
        }
    }

    /// A name in the syntax of `record -e`, with the modifiers that the flags imply.
    pub fn default_name(&self) -> String {
        let base = match (self.generic_event(), self.kind) {
            (Some((name, _)), _) => name,
            (None, kind::TRACEPOINT) => return format!("tracepoint/config={:#x}/", self.config),
            (None, kind::BREAKPOINT) => {
                let access = [(1, 'r'), (2, 'w'), (4, 'x')].into_iter().filter(|(bit, _)| self.bp_type & bit != 0);
                format!("mem:{:#x}:{}", self.config1, String::from_iter(access.map(|(_, letter)| letter)))
            }
            (None, kind::RAW) => format!("raw {:#x}", self.config),
            (None, other) => return format!("unknown event PMU={other} config={:x}", self.config),
        };
        match self.modifiers() {
            modifiers if modifiers.is_empty() => base,
            modifiers => format!("{base}:{modifiers}"),
        }
    }

    fn modifiers(&self) -> String {
        let included = |choices: &[(AttrFlags, char)]| -> String {
            let any_excluded = choices.iter().any(|(flag, _)| self.flags.contains(*flag));
            choices.iter().filter(|(flag, _)| any_excluded && !self.flags.contains(*flag)).map(|(_, c)| c).collect()
        };
        let levels = [(AttrFlags::EXCLUDE_KERNEL, 'k'), (AttrFlags::EXCLUDE_USER, 'u'), (AttrFlags::EXCLUDE_HV, 'h')];
        let machines = [(AttrFlags::EXCLUDE_HOST, 'H'), (AttrFlags::EXCLUDE_GUEST, 'G')];
        included(&levels) + &"p".repeat(self.precise_ip().into()) + &included(&machines)
    }

    /// The fields that are set, as names and values.
    pub fn describe(&self) -> Vec<(String, String)> {
        let with_constant = |value: String, constant: Option<String>| match constant {
            Some(constant) => format!("{value} ({constant})"),
            None => value,
        };
        let kind = KINDS.get(self.kind as usize).map(|name| format!("PERF_TYPE_{name}"));
        let mut fields = Fields::default();
        fields.text("type", with_constant(self.kind.to_string(), kind));
        fields.decimal("size", self.size);
        let config = if self.config == 0 { "0".into() } else { format!("{:#x}", self.config) };
        fields.text("config", with_constant(config, self.generic_event().map(|(_, constant)| constant)));
        fields.decimal("{ sample_period, sample_freq }", self.sample_period);
        fields.names("sample_type", self.sample_type);
        fields.names("read_format", self.read_format);
        let early_flags = AttrFlags::from_bits_retain((1 << PRECISE_SHIFT) - 1);
        fields.each_flag(self.flags & early_flags);
        fields.decimal("precise_ip", self.precise_ip());
        fields.each_flag(self.flags - early_flags);
        fields.decimal("{ wakeup_events, wakeup_watermark }", self.wakeup_events);
        fields.decimal("bp_type", self.bp_type);
        fields.hex("{ bp_addr, config1 }", self.config1);
        fields.hex("{ bp_len, config2 }", self.config2);
        fields.names("branch_sample_type", self.branch_sample_type);
        fields.hex("sample_regs_user", self.sample_regs_user);
        fields.decimal("sample_stack_user", self.sample_stack_user);
        fields.decimal("clockid", self.clockid);
        fields.hex("sample_regs_intr", self.sample_regs_intr);
        fields.decimal("aux_watermark", self.aux_watermark);
        fields.decimal("sample_max_stack", self.sample_max_stack);
        fields.decimal("aux_sample_size", self.aux_sample_size);
        fields.decimal("sig_data", self.sig_data);
        fields.hex("config3", self.config3);
        fields.hex("config4", self.config4);
        fields.0
    }
}

/// Collects the fields that are not zero.
#[derive(Default)]
struct Fields(Vec<(String, String)>);

impl Fields {
    fn text(&mut self, name: &str, value: String) {
        if !matches!(&*value, "" | "0" | "0x0") {
            self.0.push((name.into(), value));
        }
    }

    fn decimal(&mut self, name: &str, value: impl ToString) {
        self.text(name, value.to_string());
    }

    fn hex(&mut self, name: &str, value: u64) {
        self.text(name, format!("{value:#x}"));
    }

    fn names(&mut self, name: &str, flags: impl bitflags::Flags) {
        self.text(name, Vec::from_iter(flags.iter_names().map(|(name, _)| name)).join("|"));
    }

    fn each_flag(&mut self, flags: AttrFlags) {
        flags.iter_names().for_each(|(name, _)| self.decimal(&name.to_lowercase(), 1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_the_event_syntax() {
        let name = |kind, config, flags| Attr { kind, config, flags, ..Attr::default() }.default_name();
        assert_eq!(name(kind::HARDWARE, 0, AttrFlags::EXCLUDE_GUEST), "cycles:H");
        assert_eq!(name(kind::SOFTWARE, 0, AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV), "cpu-clock:u");
        assert_eq!(name(kind::HW_CACHE, 0x1_00_00, AttrFlags::empty()), "L1-dcache-load-misses");
    }
}
