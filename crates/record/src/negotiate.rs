//! Finds the nearest thing to an event that this kernel, CPU and user may have.
//!
//! The kernel answers most requests that it dislikes with a bare `EINVAL`, so the only way to learn what it dislikes is
//! to ask again for less. Whatever turns out not to have been the cause is put back.

use perfx_data::attr::{BranchSampleType, kind, software};
use perfx_data::{Attr, AttrFlags, ReadFormat, SampleType};
use rustix::io::Errno;

use crate::event::Event;

/// What can be given up without changing what is measured, newest first.
const CONCESSIONS: [fn(&mut Attr); 8] = [
    // Linux 6.12
    |attr| {
        if attr.sample_type.contains(SampleType::READ) {
            attr.flags -= AttrFlags::INHERIT;
        }
    },
    // 6.0
    |attr| attr.read_format -= ReadFormat::LOST,
    // 5.12
    |attr| attr.flags -= AttrFlags::BUILD_ID,
    |attr| {
        if attr.sample_type.contains(SampleType::WEIGHT_STRUCT) {
            attr.sample_type ^= SampleType::WEIGHT_STRUCT | SampleType::WEIGHT;
        }
    },
    // 5.7
    |attr| attr.branch_sample_type -= BranchSampleType::HW_INDEX,
    // 5.1
    |attr| attr.flags -= AttrFlags::KSYMBOL | AttrFlags::BPF_EVENT,
    // 4.5
    |attr| {
        if attr.branch_sample_type.contains(BranchSampleType::CALL_STACK) {
            attr.branch_sample_type -= BranchSampleType::NO_FLAGS | BranchSampleType::NO_CYCLES;
        }
    },
    // Apple's PMU cannot count in guests, and says so only by refusing.
    |attr| {
        if !attr.flags.contains(AttrFlags::EXCLUDE_HOST) {
            attr.flags |= AttrFlags::EXCLUDE_GUEST;
        }
    },
];

/// Whether the error says that the machine lacks the event, as opposed to a lack of permission or resources.
pub fn is_unsupported(error: Errno) -> bool {
    matches!(error, Errno::NOENT | Errno::NXIO | Errno::NODEV | Errno::OPNOTSUPP | Errno::INVAL | Errno::TOOBIG)
}

/// Opens `event` through `open`, and changes it to what was opened. A failure leaves it as it was.
pub fn negotiate<T>(event: &mut Event, mut open: impl FnMut(&Attr) -> Result<T, Errno>) -> Result<T, Errno> {
    let mut wanted = event.clone();
    loop {
        match open_with_concessions(wanted.attr, &mut open) {
            Ok((attr, opened)) => {
                *event = Event { attr, ..wanted };
                return Ok(opened);
            }
            Err(error) if ask_for_less(&mut wanted, error) => {}
            // A PMU such as `msr` cannot leave the kernel out, so the permission is what is missing.
            Err(Errno::INVAL) if event.attr.kind > kind::BREAKPOINT && wanted.has_left_kernel_of(event) => {
                return Err(Errno::ACCESS);
            }
            Err(error) => return Err(error),
        }
    }
}

/// Changes the event to the next best, if there is one. Each change can happen only a few times.
fn ask_for_less(event: &mut Event, error: Errno) -> bool {
    let attr = &mut event.attr;
    let is_recorded = attr.flags.contains(AttrFlags::SAMPLE_ID_ALL);
    let is_sampled_cycles = is_recorded && attr.kind == kind::HARDWARE && attr.config as u32 == 0;
    if matches!(error, Errno::ACCESS | Errno::PERM) {
        return leave_out_kernel(event);
    } else if !is_unsupported(error) {
        return false;
    } else if event.wishes.most_precise && attr.precise_ip() > 0 {
        attr.set_precise_ip(attr.precise_ip() - 1);
    } else if is_sampled_cycles && error != Errno::INVAL && attr.branch_sample_type.is_empty() {
        (attr.kind, attr.config) = (kind::SOFTWARE, software::CPU_CLOCK);
        attr.set_precise_ip(0);
        event.name = attr.default_name();
    } else {
        return false;
    }
    true
}

/// Asks for less of the kernel: first no samples in it, and then none of its frames, which new kernels guard too.
fn leave_out_kernel(event: &mut Event) -> bool {
    let attr = &mut event.attr;
    if attr.flags.contains(AttrFlags::EXCLUDE_KERNEL) {
        let has_frames = attr.sample_type.contains(SampleType::CALLCHAIN)
            && !attr.flags.contains(AttrFlags::EXCLUDE_CALLCHAIN_KERNEL);
        attr.flags |= AttrFlags::EXCLUDE_CALLCHAIN_KERNEL;
        return has_frames;
    }
    if !event.wishes.own_levels {
        attr.flags |= AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV;
        let own_colons = usize::from(attr.kind == kind::TRACEPOINT);
        let has_modifiers = event.name.contains('/') || event.name.matches(':').count() > own_colons;
        event.name += if has_modifiers && attr.kind != kind::BREAKPOINT { "u" } else { ":u" };
    }
    !event.wishes.own_levels
}

fn open_with_concessions<T>(attr: Attr, open: &mut impl FnMut(&Attr) -> Result<T, Errno>) -> Result<(Attr, T), Errno> {
    let mut refusal = match open(&attr) {
        Ok(opened) => return Ok((attr, opened)),
        Err(error @ (Errno::INVAL | Errno::OPNOTSUPP | Errno::TOOBIG)) => error,
        Err(error) => return Err(error),
    };
    let with = |made: &[fn(&mut Attr)]| {
        let mut attr = attr;
        made.iter().for_each(|concede| concede(&mut attr));
        attr
    };
    for count in 1..=CONCESSIONS.len() {
        let mut made = CONCESSIONS[..count].to_vec();
        if with(&made) == with(&made[..count - 1]) {
            continue;
        }
        // The trial is closed before the next, as it takes a place in its group.
        if let Err(error) = open(&with(&made)) {
            refusal = if error == Errno::INVAL { refusal } else { error };
            continue;
        }
        for index in (0..count - 1).rev() {
            let undone = made.remove(index);
            if open(&with(&made)).is_err() {
                made.insert(index, undone);
            }
        }
        return open(&with(&made)).map(|opened| (with(&made), opened));
    }
    Err(refusal)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Precise cycles with all that is new, as `record` asks for them.
    fn cycles() -> Event {
        let flags = AttrFlags::BUILD_ID | AttrFlags::KSYMBOL | AttrFlags::SAMPLE_ID_ALL;
        let attr =
            Attr { sample_period: 4000, flags, read_format: ReadFormat::ID | ReadFormat::LOST, ..Attr::default() };
        let mut event = Event { name: "cycles:P".into(), attr, ..Event::default() };
        event.attr.set_precise_ip(3);
        event.wishes.most_precise = true;
        event
    }

    fn on_kernel(mut event: Event, refusal: fn(&Attr) -> Option<Errno>) -> Result<Event, Errno> {
        negotiate(&mut event, |attr| refusal(attr).map_or(Ok(()), Err)).map(|()| event)
    }

    #[test]
    fn gives_up_only_what_the_kernel_dislikes() {
        let event =
            on_kernel(cycles(), |attr| attr.flags.contains(AttrFlags::BUILD_ID).then_some(Errno::INVAL)).unwrap();
        assert_eq!(event.attr, Attr { flags: cycles().attr.flags - AttrFlags::BUILD_ID, ..cycles().attr });
    }

    #[test]
    fn an_old_kernel_without_counters_gives_an_ordinary_user_the_clock() {
        let event = on_kernel(cycles(), |attr| {
            let is_new = attr.read_format.contains(ReadFormat::LOST) || attr.flags.contains(AttrFlags::BUILD_ID);
            (is_new.then_some(Errno::INVAL))
                .or((!attr.flags.contains(AttrFlags::EXCLUDE_KERNEL)).then_some(Errno::ACCESS))
                .or((attr.kind == kind::HARDWARE).then_some(Errno::NOENT))
        });
        let event = event.unwrap();
        assert_eq!(event.name, "cpu-clock:u");
        assert!(event.attr.flags.contains(AttrFlags::KSYMBOL) && !event.attr.flags.contains(AttrFlags::EXCLUDE_GUEST));
    }

    #[test]
    fn stacks_do_without_the_kernels_frames_where_those_are_guarded() {
        let mut event = cycles();
        event.attr.sample_type = SampleType::CALLCHAIN;
        let needed = AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_CALLCHAIN_KERNEL;
        let opened =
            negotiate(&mut event, |attr| if attr.flags.contains(needed) { Ok(()) } else { Err(Errno::ACCESS) });
        assert_eq!((opened, event.name.as_str()), (Ok(()), "cycles:Pu"));
    }

    #[test]
    fn precision_falls_no_further_than_it_must() {
        let event = on_kernel(cycles(), |attr| (attr.precise_ip() > 2).then_some(Errno::OPNOTSUPP)).unwrap();
        assert_eq!((event.attr.kind, event.attr.precise_ip()), (kind::HARDWARE, 2));
    }

    #[test]
    fn levels_that_the_user_chose_stay() {
        let mut event = cycles();
        event.wishes.own_levels = true;
        let refusal = |attr: &Attr| (!attr.flags.contains(AttrFlags::EXCLUDE_KERNEL)).then_some(Errno::ACCESS);
        assert_eq!(on_kernel(event, refusal), Err(Errno::ACCESS));
    }
}
