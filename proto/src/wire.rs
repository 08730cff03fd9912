//! Borsh encoding for the API's types. Gateways in a cluster send each other borsh, and a protobuf
//! message within that is encoded as its protobuf bytes.

use std::io::{self, Read, Write};

use borsh::{BorshDeserialize, BorshSerialize};
use prost::Message as Protobuf;

use crate::{Frames, StreamName, v1::*};

fn write(message: &impl Protobuf, writer: &mut impl Write) -> io::Result<()> {
    message.encode_to_vec().serialize(writer)
}

fn read<M: Protobuf + Default>(reader: &mut impl Read) -> io::Result<M> {
    Ok(M::decode(bytes::Bytes::from(Vec::deserialize_reader(reader)?))?)
}

macro_rules! messages {
    ($($message:ident)*) => {$(
        #[doc(hidden)]
        impl BorshSerialize for $message {
            fn serialize<W: Write>(&self, writer: &mut W) -> io::Result<()> {
                write(self, writer)
            }
        }

        #[doc(hidden)]
        impl BorshDeserialize for $message {
            fn deserialize_reader<R: Read>(reader: &mut R) -> io::Result<Self> {
                read(reader)
            }
        }
    )*};
}
// The build script writes one call of `messages!`, with the name of every message.
include!(concat!(env!("OUT_DIR"), "/wire.rs"));

impl BorshSerialize for StreamName {
    fn serialize<W: Write>(&self, writer: &mut W) -> io::Result<()> {
        self.as_str().serialize(writer)
    }
}

impl BorshDeserialize for StreamName {
    fn deserialize_reader<R: Read>(reader: &mut R) -> io::Result<Self> {
        String::deserialize_reader(reader)?.parse().map_err(io::Error::other)
    }
}
