//! The kernel's extensions of `%p` that show what is pointed to, as its printk-formats document describes them.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use super::text::write_bytes;
use crate::wire::ByteOrder;

/// Whether the letters after `%p` ask for one of these.
pub(super) fn shows_target(letters: &[u8]) -> bool {
    matches!(letters, [b'M' | b'm' | b'U' | b'h', ..] | [b'I' | b'i', b'4' | b'6' | b'S', ..])
}

/// Appends the bytes as the letters ask. Too few bytes give nothing.
pub(super) fn write(letters: &[u8], bytes: &[u8], order: ByteOrder, out: &mut Vec<u8>) -> Option<()> {
    let (&kind, options) = letters.split_first()?;
    let has = |letter| options.contains(&letter);
    match (kind, options.first()) {
        (b'M' | b'm', _) => {
            let mut address: [u8; 6] = *bytes.first_chunk()?;
            if has(b'R') {
                address.reverse();
            }
            write_bytes(
                address.iter(),
                if kind == b'm' {
                    ""
                } else if has(b'F') {
                    "-"
                } else {
                    ":"
                },
                out,
            );
        }
        (b'U', _) => write_uuid(*bytes.first_chunk()?, options.first().unwrap_or(&b'b'), out),
        (b'h', option) => {
            let between = [(b'C', ":"), (b'D', "-"), (b'N', "")].into_iter().find(|(letter, _)| Some(letter) == option);
            write_bytes(bytes.iter(), between.map_or(" ", |(_, text)| text), out);
        }
        (_, Some(b'4')) => {
            let is_reversed = has(b'l') || (has(b'h') && !order.is_big_endian());
            write_ipv4(bytes, kind == b'i', is_reversed, out)?;
        }
        (_, Some(b'6')) => write_ipv6(bytes, kind == b'i', has(b'c'), out)?,
        _ => write_socket_address(bytes, letters, order, out)?,
    }
    Some(())
}

fn write_uuid(mut bytes: [u8; 16], style: &u8, out: &mut Vec<u8>) {
    let start = out.len();
    for (index, group) in [0..4, 4..6, 6..8, 8..10, 10..16].into_iter().enumerate() {
        if index < 3 && style.eq_ignore_ascii_case(&b'l') {
            bytes[group.clone()].reverse();
        }
        out.extend((index > 0).then_some(b'-'));
        write_bytes(bytes[group].iter(), "", out);
    }
    if style.is_ascii_uppercase() {
        out[start..].make_ascii_uppercase();
    }
}

fn write_ipv4(bytes: &[u8], is_padded: bool, is_reversed: bool, out: &mut Vec<u8>) -> Option<()> {
    let [a, b, c, d] = *bytes.first_chunk()?;
    let [a, b, c, d] = if is_reversed { [d, c, b, a] } else { [a, b, c, d] };
    if is_padded { write!(out, "{a:03}.{b:03}.{c:03}.{d:03}") } else { write!(out, "{}", Ipv4Addr::new(a, b, c, d)) }
        .ok()
}

fn write_ipv6(bytes: &[u8], is_bare: bool, is_short: bool, out: &mut Vec<u8>) -> Option<()> {
    let address: [u8; 16] = *bytes.first_chunk()?;
    if is_short && !is_bare {
        return write!(out, "{}", Ipv6Addr::from(address)).ok();
    }
    for (index, pair) in address.chunks(2).enumerate() {
        out.extend((index > 0 && !is_bare).then_some(b':'));
        write_bytes(pair.iter(), "", out);
    }
    Some(())
}

/// A `struct sockaddr_in` or `sockaddr_in6`.
fn write_socket_address(bytes: &[u8], letters: &[u8], order: ByteOrder, out: &mut Vec<u8>) -> Option<()> {
    const AF_INET: u16 = 2;
    const AF_INET6: u16 = 10;
    let (is_bare, has_port) = (letters[0] == b'i', letters.contains(&b'p'));
    let port = u16::from_be_bytes(*bytes.get(2..)?.first_chunk()?);
    match order.u16(bytes, 0)? {
        AF_INET => write_ipv4(bytes.get(4..)?, is_bare, false, out)?,
        AF_INET6 => {
            out.extend(has_port.then_some(b'['));
            write_ipv6(bytes.get(8..)?, is_bare, letters.contains(&b'c'), out)?;
            out.extend(has_port.then_some(b']'));
        }
        _ => return None,
    }
    has_port.then(|| write!(out, ":{port}").ok())?
}
