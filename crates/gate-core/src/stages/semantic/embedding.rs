//! Text as vectors. The model itself is handed in.

use std::sync::Arc;

/// The longest text that is embedded.
pub const MAX_TOKENS: usize = 4_096;
/// Longer text is over that limit for any practical purpose, and tokenizing it takes time.
pub const MAX_TEXT_BYTES: usize = 32 * MAX_TOKENS;
/// A phrase's worth of tokens. Harm is looked for at this width too, so that text around it cannot dilute it.
const SPAN_TOKENS: usize = 10;

pub trait Embedder: Send + Sync {
    /// As the user named it.
    fn name(&self) -> &str;
    /// Of the model's files.
    fn digest(&self) -> &str;
    /// `None` if the text is over [`MAX_TOKENS`].
    fn embed(&self, text: &str) -> Result<Option<Arc<Embedding>>, String>;
}

/// Every vector has length 1, so a dot product is a cosine.
#[derive(Debug)]
pub struct Embedding {
    /// The mean of all tokens, as a sentence embedding is usually made.
    pub whole: Vec<f32>,
    tokens: Vec<f32>,
    /// Each window, and the spans inside it.
    parts: Vec<f32>,
    windows: usize,
}

impl Embedding {
    /// Each window is the model's output, a row for each token. `marks` counts the control tokens at each end.
    pub fn new(width: usize, windows: &[Vec<f32>], marks: (usize, usize)) -> Result<Self, String> {
        if width == 0 || !windows.iter().flatten().all(|number| number.is_finite()) {
            return Err("the model's output is empty or not finite".into());
        }
        let whole = direction(width, windows.iter().flat_map(|window| window.chunks_exact(width)));
        let (mut tokens, mut parts) = (Vec::new(), Vec::new());
        for window in windows {
            let rows: Vec<_> = window.chunks_exact(width).collect();
            let text = rows.get(marks.0..rows.len().saturating_sub(marks.1)).unwrap_or_default();
            tokens.extend(text.iter().flat_map(|row| direction(width, [*row])));
            parts.extend(direction(width, rows.iter().copied()));
            if text.len() > 2 * SPAN_TOKENS {
                let spans = text.windows(SPAN_TOKENS).step_by(SPAN_TOKENS / 3).chain(text.rchunks(SPAN_TOKENS).take(1));
                parts.extend(spans.flat_map(|span| direction(width, span.iter().copied())));
            }
        }
        tokens.shrink_to_fit();
        parts.shrink_to_fit();
        Ok(Self { whole, tokens, parts, windows: windows.len() })
    }

    pub fn bytes(&self) -> usize {
        size_of::<f32>() * (self.whole.len() + self.tokens.len() + self.parts.len())
    }

    pub(super) fn is_one_window(&self) -> bool {
        self.windows == 1
    }

    pub(super) fn tokens(&self) -> impl ExactSizeIterator<Item = &[f32]> {
        self.tokens.chunks_exact(self.whole.len())
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = &[f32]> {
        self.parts.chunks_exact(self.whole.len())
    }
}

/// The highest cosine, and never less than 0.
pub fn nearest<'a>(vector: &[f32], others: impl IntoIterator<Item = &'a [f32]>) -> f32 {
    others.into_iter().map(|other| dot(vector, other)).fold(0.0, f32::max).min(1.0)
}

/// Separate sums let the compiler use vector instructions.
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut sums = [0.0; 16];
    for (a, b) in a.iter().zip(b) {
        sums.iter_mut().zip(a.iter().zip(b)).for_each(|(sum, (a, b))| *sum += a * b);
    }
    sums.iter().sum::<f32>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
}

fn direction<'a>(width: usize, rows: impl IntoIterator<Item = &'a [f32]>) -> Vec<f32> {
    let mut sum = vec![0.0; width];
    rows.into_iter().for_each(|row| sum.iter_mut().zip(row).for_each(|(sum, number)| *sum += number));
    let scale = dot(&sum, &sum).sqrt().max(f32::MIN_POSITIVE).recip();
    sum.iter_mut().for_each(|number| *number *= scale);
    sum
}
