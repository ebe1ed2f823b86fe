//! What all the files of one recording share.

use std::sync::OnceLock;

use perfx_binary::{BuildId, WantedKernel};
use perfx_data::wire::Wire;
use perfx_data::{Attr, AttrFlags, Header, features};

use super::Lookup;

pub struct Origin {
    pub lookup: Lookup,
    pub release: Option<String>,
    /// Whether this host made the recording, under the kernel that it still runs.
    pub recorded_here: bool,
    /// Tells this recording from any other.
    pub fingerprint: Vec<u8>,
    pub kernel_id: OnceLock<Option<BuildId>>,
    /// A symbol of the kernel, and where it was.
    pub kernel_reference: OnceLock<(String, u64)>,
}

impl Origin {
    pub fn new(lookup: Lookup, header: &Header) -> Self {
        let (host, release) = (header.features.get(features::HOSTNAME), header.features.get(features::OSRELEASE));
        let here = rustix::system::uname();
        let is = |recorded: &Option<String>, ours: &std::ffi::CStr| recorded.as_deref() == ours.to_str().ok();
        let recorded_here = is(&host, here.nodename()) && is(&release, here.release());
        let (kernel_id, kernel_reference) = Default::default();
        Self { lookup, release, recorded_here, fingerprint: fingerprint(header), kernel_id, kernel_reference }
    }

    /// Starts on the running kernel's symbols before the first record is read, where they are sure to be needed. On
    /// the thread pool this gets a core to itself, which a thread beside the pool would have to share.
    pub fn preload_kernel(&self, header: &Header) {
        let Self { lookup, recorded_here, .. } = self;
        let samples_kernel = |attr: &Attr| !attr.is_dummy() && !attr.flags.contains(AttrFlags::EXCLUDE_KERNEL);
        let needs_names = lookup.detail.symbols && !lookup.detail.code_only;
        if *recorded_here && needs_names && header.events().iter().any(|event| samples_kernel(event.attr())) {
            let locator = lookup.locator.clone();
            rayon::spawn(move || locator.preload_kernel(locator.running_kernel_id()));
        }
    }

    pub fn wanted_kernel(&self) -> WantedKernel<'_> {
        WantedKernel {
            build_id: self.kernel_id.get().and_then(Option::as_ref),
            reference: self.kernel_reference.get().map(|(symbol, address)| (symbol.as_str(), *address)),
            release: self.release.as_deref(),
            recorded_here: self.recorded_here,
            needs_vmlinux: self.lookup.detail.lines || self.lookup.detail.code_only || self.lookup.detail.types,
            needs_code: self.lookup.detail.code_only || self.lookup.detail.types && !self.lookup.detail.symbols,
        }
    }
}

/// What differs between two recordings, and stays the same when one is rewritten.
fn fingerprint(header: &Header) -> Vec<u8> {
    let (features, mut bytes) = (&header.features, Vec::new());
    features.get(features::HOSTNAME).unwrap_or_default().write(&mut bytes);
    features.get(features::CMDLINE).unwrap_or_default().write(&mut bytes);
    features.get(features::NUMA_TOPOLOGY).unwrap_or_default().write(&mut bytes);
    features.get(features::SAMPLE_TIME).unwrap_or_default().write(&mut bytes);
    features.get(features::CLOCK_DATA).unwrap_or_default().write(&mut bytes);
    // The kernel numbers all counters in turn, from its boot on.
    header.events().iter().filter_map(|event| event.ids().first()).for_each(|id| id.write(&mut bytes));
    bytes
}
