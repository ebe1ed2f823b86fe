//! Changes that suit binary formats. libFuzzer's own often move bytes, which breaks every later offset at once, and
//! seldom make a whole field huge.

/// libFuzzer's own change: it takes a buffer, its size and the largest size, and returns the new size.
pub type Usual = fn(&mut [u8], usize, usize) -> usize;

/// Changes the first `size` bytes of `data`, mostly in place, and returns their new number.
pub fn mutate(data: &mut [u8], size: usize, largest: usize, seed: u32, usual: Usual) -> usize {
    const WINDOW: usize = 16;
    let mut state = u64::from(seed);
    let mut below = |end: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % end
    };
    if size <= WINDOW || size > largest || below(4) == 0 {
        return usual(data, size, largest);
    }
    for _ in 0..=below(3) {
        let (at, width) = (below(size - WINDOW), [1, 2, 4, 8, 8][below(5)]);
        if below(2) == 0 {
            usual(&mut data[at..][..WINDOW], WINDOW, WINDOW);
        } else {
            let top = u64::MAX >> (64 - 8 * width);
            let near = below(16) as u64;
            let edge = [0, near, top, top - near, top / 2, top / 2 + 1][below(6)];
            data[at / width * width..][..width].copy_from_slice(&edge.to_le_bytes()[..width]);
        }
    }
    size
}
