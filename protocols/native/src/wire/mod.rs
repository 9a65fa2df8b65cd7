//! The per-message parts of the schema, read and written in place with no allocation.
//!
//! Everything here agrees with the generated code in [`v1`](crate::v1), which serves for all that
//! happens less than once per message.

mod delivery;
mod message;
mod property;

pub use braidmq_grpc::framing;
use braidmq_grpc::protobuf;
pub use delivery::{Delivery, put_receipt, read_receipt};
pub use message::{Delay, Message, whole_ms};
pub use property::{Properties, Property, Value};
pub(crate) use protobuf::put_varint_field;
pub use protobuf::{
    Field, Fields, Frame, Malformed, put_bytes, put_message, put_nested, put_number,
};

/// The schema's field numbers.
pub mod field {
    macro_rules! numbers {
        ($($module:ident $doc:literal { $($name:ident = $number:literal),* })*) => {$(
            #[doc = concat!("The fields of `", $doc, "`.")]
            pub mod $module {$(
                #[doc = concat!("Field ", $number, ".")]
                pub const $name: u32 = $number;
            )*}
        )*};
    }

    numbers! {
        message "Message" {
            TOPIC = 1, BODY = 2, KEY = 3, TAG = 4, SUBJECT = 5, PROPERTIES = 6, TTL_MS = 7,
            DELAY_MS = 8, DELIVER_AT_MS = 9, DELAY_LEVEL = 10, CONTENT_TYPE = 11,
            CONTENT_ENCODING = 12, REPLY_TO = 13, CORRELATION_ID = 14, MESSAGE_ID = 15
        }
        property "Property" { NAME = 1, TEXT = 2, INTEGER = 3, REAL = 4, BOOLEAN = 5, BINARY = 6 }
        produce_request "ProduceRequest" {
            OPEN = 1, FIRST_SEQUENCE = 2, MESSAGES = 3, TRANSACTIONS = 4, DECISIONS = 5
        }
        transaction "Transaction" {
            ID = 1, MESSAGES = 2, ACKNOWLEDGE = 3, COMMIT = 4, CHECK_AFTER_MS = 5
        }
        produce_response "ProduceResponse" {
            OPENED = 1, RECEIPTS = 2, TRANSACTIONS = 3, DECISIONS = 4, CHECKS = 5, HOLDS = 6
        }
        receipt "Receipt" { SEQUENCE = 1, ID = 2, OUTCOME = 3, DUE_MS = 4 }
        consume_response "ConsumeResponse" { JOINED = 1, DELIVERIES = 2, BARRIER = 3 }
        delivery "Delivery" {
            LEASE = 1, ID = 2, QUEUE = 3, OFFSET = 4, FAILURES = 5, REDELIVERED = 6, TIME_MS = 7,
            MESSAGE = 8
        }
    }
}
