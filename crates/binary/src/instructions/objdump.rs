//! Any architecture, through objdump: GNU's, or one that takes its options and prints its layout, as LLVM's does.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{Code, Disassembler, Flow, Listing, Reference};
use crate::{Arch, ElfAddress};

/// Why objdump gave no instructions.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} failed: {cause}; name one that knows this architecture with --objdump", program.display())]
pub struct ObjdumpError {
    program: PathBuf,
    cause: String,
}

pub fn decode(settings: &Disassembler, code: &Code, listing: &mut Listing) -> Result<(), ObjdumpError> {
    let program = settings.objdump.as_deref().unwrap_or(Path::new("objdump"));
    let failed = |cause: String| ObjdumpError { program: program.into(), cause };
    let text = run(program, settings, code).map_err(|error| failed(error.to_string()))?;
    parse(&text, code, listing);
    if listing.instructions.is_empty() && !code.bytes.is_empty() {
        return Err(failed("it printed no instruction".into()));
    }
    Ok(())
}

fn run(program: &Path, settings: &Disassembler, code: &Code) -> io::Result<String> {
    let mut command = Command::new(program);
    command.env("LC_ALL", "C").stdin(Stdio::null()).args(["-z", "--no-show-raw-insn"]);
    if matches!(code.arch, Arch::X86_64 | Arch::X86) || !settings.has_plain_style() {
        command.args(settings.style.iter().flat_map(|style| ["-M", style]));
    }
    name_input(&mut command, code)?;
    let output = command.output()?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(complaint.lines().next().map_or(output.status.to_string(), String::from)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Points objdump at the code: in its file if that holds it as it ran, or else in a nameless copy.
fn name_input(command: &mut Command, code: &Code) -> io::Result<()> {
    let holder = code.file.filter(|file| file.bytes_at(code.start, code.bytes.len() as u64) == Some(code.bytes));
    if let Some(path) = holder.and_then(|file| file.path()) {
        command.arg("-d").arg(format!("--start-address={:#x}", code.start.0));
        // An absolute path cannot be taken for an option or a file of options.
        command
            .arg(format!("--stop-address={:#x}", code.address_of(code.bytes.len()).0))
            .arg(std::path::absolute(path)?);
        return Ok(());
    }
    let machine = match code.arch {
        Arch::X86_64 => "i386:x86-64",
        Arch::X86 => "i386",
        Arch::Arm64 => "aarch64",
        Arch::Arm => "arm",
        Arch::RiscV => "riscv",
        Arch::Other(_) => return Err(io::Error::other("code of this architecture must be in a file")),
    };
    let mut copy = tempfile::tempfile()?;
    copy.write_all(code.bytes)?;
    command.args(["-D", "-b", "binary", "-m", machine, &format!("--adjust-vma={:#x}", code.start.0)]);
    command.arg("/dev/stdin").stdin(copy);
    Ok(())
}

/// Takes the lines of the form `ADDRESS: TEXT`. Each instruction reaches to the next.
fn parse(text: &str, code: &Code, listing: &mut Listing) {
    let located = |line| {
        let (address, text) = str::split_once(line, ':')?;
        Some((code.offset_of(hex(address.trim())?)?, text))
    };
    let mut lines = Vec::from_iter(text.lines().filter_map(located));
    lines.dedup_by(|later, earlier| later.0 <= earlier.0);
    let ends = lines.iter().skip(1).map(|&(at, _)| at).chain([code.bytes.len()]);
    for (&(at, text), end) in lines.iter().zip(ends) {
        let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let text = Vec::from_iter(words).join(" ");
        let (mnemonic, operands) = super::tokens::split_mnemonic(&text);
        let name = mnemonic.rsplit(' ').next().unwrap_or_default();
        let may_branch = Flow::of_mnemonic(code.arch, name, true) != Flow::Next;
        let (operands, reference) = split_reference(operands.trim_start(), may_branch);
        listing.write(mnemonic, operands, reference);
        let flow = Flow::of_mnemonic(code.arch, name, matches!(reference, Some(Reference::Operand(_))));
        listing.push(code, at..end, flow, reference);
    }
}

/// Takes `1208 <heavy+0x98>` from the end of some operands or from their comment. Without symbols it is `0x1208`.
fn split_reference(operands: &str, may_branch: bool) -> (&str, Option<Reference>) {
    fn before_name(text: &str) -> &str {
        text.split_once(" <").map_or(text, |(before, _)| before)
    }
    let comment = [" # ", " @ ", " ; ", " // "].iter().filter_map(|mark| operands.split_once(mark));
    let (operands, comment) = comment.min_by_key(|(before, _)| before.len()).unwrap_or((operands, ""));
    let unnamed = before_name(operands);
    let (rest, last) = unnamed.split_at(unnamed.rfind([' ', ',']).map_or(0, |at| at + 1));
    let is_address = unnamed.len() < operands.len() || may_branch && last.starts_with("0x");
    match hex(last).filter(|_| is_address) {
        Some(address) => (rest, Some(Reference::Operand(address))),
        None if comment.contains(" <") || operands.contains("rip") => {
            (operands, hex(before_name(comment)).map(Reference::Comment))
        }
        None => (operands, None),
    }
}

fn hex(text: &str) -> Option<ElfAddress> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok().map(ElfAddress)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parsed(arch: Arch, text: &str) -> Listing {
        let code = Code { arch, start: ElfAddress(0x10), bytes: &[0; 32], known_starts: &[], file: None };
        let mut listing = Listing { bytes: code.bytes.into(), ..Listing::default() };
        parse(text, &code, &mut listing);
        listing
    }

    #[test]
    fn other_architectures_give_flow_and_addresses() {
        let (operand, comment) = (Reference::Operand(ElfAddress(0x2a)), Reference::Comment(ElfAddress(0x2a)));
        for (arch, line, text, flow, reference) in [
            (Arch::RiscV, "bne\ta5,a4,2a <f<a, b>(int)+0x1a>", "bne    a5,a4,", Flow::Jump, Some(operand)),
            (Arch::RiscV, "jal\tra,2a <g>", "jal    ra,", Flow::Call, Some(operand)),
            (Arch::RiscV, "addi\ta0,a0,-12 # 2a <total>", "addi   a0,a0,-12", Flow::Next, Some(comment)),
            (Arch::Arm, "bic\tr0, r0, #255\t@ 0xff", "bic    r0, r0, #255", Flow::Next, None),
            (Arch::Other(21), "blr", "blr", Flow::Return, None),
        ] {
            let listing = parsed(arch, &format!("00000010 <f>:\n  10:\t{line}\n"));
            let [found] = listing.instructions() else { panic!("{line}: {listing:?}") };
            assert_eq!((listing.text(found), found.flow, found.reference), (text, flow, reference));
        }
    }

    proptest! {
        #![proptest_config(perfx_testkit::seeded(300))]

        #[test]
        fn any_text_gives_ordered_printable_instructions(text in "([0-3][0-9a-f]:[ \tb<>#,0x1é\x1b]{0,16}\n){0,8}") {
            let listing = parsed(Arch::RiscV, &text);
            prop_assert!(listing.instructions().is_sorted_by(|a, b| a.address < b.address));
            for found in listing.instructions() {
                prop_assert!(!listing.text(found).contains(char::is_control) && !listing.bytes(found).is_empty());
            }
        }
    }
}
