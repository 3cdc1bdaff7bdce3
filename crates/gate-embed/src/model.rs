//! Inference.

use std::error::Error;
use std::sync::Arc;

use gate_core::semantic::{Embedder, Embedding, MAX_TEXT_BYTES, MAX_TOKENS};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use rten::{ModelOptions, NodeId, RunOptions, ThreadPool};
use rten_tensor::NdTensor;
use rten_tensor::prelude::*;
use tokenizers::{EncodeOptions, Override, Tokenizer};

use crate::files::Files;

/// A text up to this long is read whole.
const WHOLE_TOKENS: usize = 62;
/// A longer one is read in short windows, so that one sentence is not lost among many. They overlap so that none is cut.
const WINDOW_TOKENS: usize = 30;
const OVERLAP_TOKENS: usize = 14;
const CACHE_BYTES: u64 = 16 << 20;
const MAX_THREADS: usize = 4;

type Failure = Box<dyn Error + Send + Sync>;

pub struct Model {
    name: String,
    digest: String,
    network: rten::Model,
    output: NodeId,
    tokenizer: Tokenizer,
    /// The control tokens before and after a text.
    marks: (Vec<u32>, Vec<u32>),
    cache: Cache<String, Arc<Embedding>, ByBytes>,
    /// With the process that started it, since threads do not survive a `fork`.
    threads: Mutex<Option<(u32, Arc<ThreadPool>)>>,
}

impl Model {
    pub(crate) fn new(name: &str, files: Files) -> Result<Self, String> {
        let tokenizer =
            tokenizers::from_file(&files.tokenizer.path).map_err(|error| format!("its tokenizer: {error}"))?;
        let network = ModelOptions::with_ops(operators()).prepack_weights(true).load_file(&files.weights.path);
        let network = network.map_err(|error| format!("its weights: {error}"))?;
        let output = network.find_node("last_hidden_state").or(network.output_ids().first().copied());
        let sizes = quick_cache::OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(500)
            .weight_capacity(CACHE_BYTES)
            .build();
        Ok(Self {
            name: name.to_owned(),
            digest: format!("{}:{}", files.weights.sha256, files.tokenizer.sha256),
            output: output.ok_or("it has no output")?,
            marks: marks(&tokenizer).map_err(|error| format!("its tokenizer: {error}"))?,
            cache: Cache::with_options(
                sizes.map_err(|error| error.to_string())?,
                ByBytes,
                Default::default(),
                Default::default(),
            ),
            threads: Mutex::default(),
            network,
            tokenizer,
        })
    }

    fn infer(&self, text: &str) -> Result<Option<Embedding>, Failure> {
        let ids = encode(&self.tokenizer, text, false)?;
        if ids.len() > MAX_TOKENS {
            return Ok(None);
        }
        let (mut width, mut windows) = (0, Vec::new());
        let size = if ids.len() <= WHOLE_TOKENS { WHOLE_TOKENS } else { WINDOW_TOKENS };
        for start in (0..ids.len().saturating_sub(OVERLAP_TOKENS).max(1)).step_by(size - OVERLAP_TOKENS) {
            let window = ids.iter().skip(start).take(size);
            let rows =
                self.run(self.marks.0.iter().chain(window).chain(&self.marks.1).map(|id| *id as i32).collect())?;
            width = rows.size(2);
            windows.push(rows.into_data());
        }
        Ok(Some(Embedding::new(width, &windows, (self.marks.0.len(), self.marks.1.len()))?))
    }

    fn run(&self, ids: Vec<i32>) -> Result<NdTensor<f32, 3>, Failure> {
        let shape = [1, ids.len()];
        let mut inputs = vec![(self.network.node_id("input_ids")?, NdTensor::from_data(shape, ids).into())];
        for (name, value) in [("attention_mask", 1), ("token_type_ids", 0)] {
            inputs.extend(self.network.find_node(name).map(|node| (node, NdTensor::full(shape, value).into())));
        }
        let options = RunOptions::default().with_thread_pool(Some(self.threads()));
        let [output] = self.network.run_n(inputs, [self.output], Some(options))?;
        Ok(output.try_into().map_err(|_| "its output is not a vector for each token")?)
    }

    fn threads(&self) -> Arc<ThreadPool> {
        let mut threads = self.threads.lock();
        // Dropping a parent's pool would signal threads that are not there.
        std::mem::forget(threads.take_if(|(process, _)| *process != std::process::id()));
        let start = || {
            let count = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS));
            (std::process::id(), Arc::new(ThreadPool::with_num_threads(count)))
        };
        threads.get_or_insert_with(start).1.clone()
    }
}

impl Embedder for Model {
    fn name(&self) -> &str {
        &self.name
    }

    fn digest(&self) -> &str {
        &self.digest
    }

    fn embed(&self, text: &str) -> Result<Option<Arc<Embedding>>, String> {
        if text.len() > MAX_TEXT_BYTES {
            return Ok(None);
        }
        let infer = || self.infer(text).map_err(Some)?.map(Arc::new).ok_or(None::<Failure>);
        match self.cache.get_or_insert_with(text, infer) {
            Ok(embedding) => Ok(Some(embedding)),
            Err(None) => Ok(None),
            Err(Some(failure)) => Err(failure.to_string()),
        }
    }
}

/// Those that text encoders use. All of them would add megabytes to the program.
#[rustfmt::skip]
fn operators() -> rten::OpRegistry {
    rten::op_registry!(
        Abs, Add, And, Cast, Clip, Concat, ConstantOfShape, CumSum, DequantizeLinear, Div, DynamicQuantizeLinear, Equal, Erf,
        Expand, Flatten, Gather, GatherElements, GatherND, Gelu, Gemm, Greater, GreaterOrEqual, Identity, IsNaN,
        LayerNormalization, Less, LessOrEqual, Log, MatMul, MatMulInteger, Max, Min, Mul, Neg, Not, Pow, QuantizeLinear, Range,
        ReduceL2, ReduceMean, ReduceSum, Relu, Reshape, Shape, Sigmoid, Sin, Cos, Slice, Softmax, Split, Sqrt, Squeeze, Sub,
        Tanh, Transpose, Unsqueeze, Where
    )
}

/// A `[SEP]` in the text stays text.
fn encode(tokenizer: &Tokenizer, text: &str, add_special_tokens: bool) -> Result<Vec<u32>, Failure> {
    let mut options = EncodeOptions::default();
    (options.add_special_tokens, options.encode_special_tokens) = (add_special_tokens, true);
    (options.padding, options.truncation) = (Override::Off, Override::Off);
    Ok(tokenizer.encode(text, &options).wait()?.iter().flat_map(|encoding| encoding.ids()).copied().collect())
}

fn marks(tokenizer: &Tokenizer) -> Result<(Vec<u32>, Vec<u32>), Failure> {
    let (bare, mut before) = (encode(tokenizer, "a", false)?, encode(tokenizer, "a", true)?);
    let start = before.iter().position(|id| Some(id) == bare.first()).ok_or("it cannot read plain text")?;
    let after = before.split_off(start).into_iter().skip(bare.len()).collect();
    Ok((before, after))
}

#[derive(Clone)]
struct ByBytes;

impl quick_cache::Weighter<String, Arc<Embedding>> for ByBytes {
    fn weight(&self, text: &String, embedding: &Arc<Embedding>) -> u64 {
        (text.len() + embedding.bytes()) as u64
    }
}
