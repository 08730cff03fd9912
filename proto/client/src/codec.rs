//! One gRPC codec for every method.
//!
//! tonic's calls are generic over their codec, and its usual codec is generic over a method's two messages. With
//! over a hundred methods, compiling all those copies took minutes. With this codec there is one.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use tonic::{
    Status,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
};

/// A message of any type that is to be sent.
pub type AnyMessage = Arc<dyn Encode>;

/// The part of `prost::Message` that sending needs, in a form that can be a trait object.
pub trait Encode: Send + Sync {
    fn encode_into(&self, buffer: &mut EncodeBuf<'_>);
}

impl<M: prost::Message> Encode for M {
    fn encode_into(&self, buffer: &mut EncodeBuf<'_>) {
        self.encode_raw(buffer);
    }
}

/// Sends any message, and receives the bytes of one, which the caller decodes.
#[derive(Clone, Copy)]
pub struct AnyCodec;

impl Codec for AnyCodec {
    type Encode = AnyMessage;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for AnyCodec {
    type Item = AnyMessage;
    type Error = Status;

    fn encode(&mut self, message: AnyMessage, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        message.encode_into(buffer);
        Ok(())
    }
}

impl Decoder for AnyCodec {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
