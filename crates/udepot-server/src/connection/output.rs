//! Replies on their way to a socket. All that is queued leaves in one vectored write.

use std::collections::VecDeque;

use bytes::{Buf, BytesMut};

use crate::executor::Data;
use crate::memory::weight;

/// No further reply is encoded once this much is unsent, or this much of text.
const MAX_UNSENT_BYTES: usize = 256 << 10;
const MAX_TEXT_BYTES: usize = 60 << 10;
/// A shorter value is copied into the text, which costs less than a slice of its own.
const SHORTEST_SHARED_BYTES: usize = 2048;

/// A value that is sent from its own buffer.
struct SharedValue {
    /// How much unsent text lies between the value before and this value.
    text_before: usize,
    data: Data,
}

/// Text, and the long values that go between its bytes.
#[derive(Default)]
pub(crate) struct Output {
    text: BytesMut,
    values: VecDeque<SharedValue>,
    /// The sum of the values' `text_before`.
    placed_text: usize,
    /// How much of the first value has been sent.
    sent: usize,
    /// The lengths of the values, and their memory.
    value_bytes: usize,
    value_weight: usize,
}

impl Output {
    /// The end of the output, to append to.
    #[inline]
    pub(crate) fn text(&mut self) -> &mut BytesMut {
        &mut self.text
    }

    #[inline]
    pub(crate) fn push_value(&mut self, data: Data) {
        if data.len() < SHORTEST_SHARED_BYTES {
            return self.text.extend_from_slice(&data);
        }
        self.value_bytes += data.len();
        self.value_weight += weight(data.len());
        self.values
            .push_back(SharedValue { text_before: self.text.len() - self.placed_text, data });
        self.placed_text = self.text.len();
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.text.is_empty() && self.values.is_empty()
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.text.len() < MAX_TEXT_BYTES && self.text.len() + self.value_bytes < MAX_UNSENT_BYTES
    }

    /// The memory of what is unsent.
    #[inline]
    pub(super) fn memory_bytes(&self) -> usize {
        self.text.len() + self.value_weight
    }

    /// The memory that the output keeps when it is empty.
    #[inline]
    pub(super) fn capacity_bytes(&self) -> usize {
        size_of::<Self>() + self.text.capacity() + self.values.capacity() * size_of::<SharedValue>()
    }

    /// The unsent bytes, in order.
    #[inline]
    pub(super) fn slices(&self) -> impl Iterator<Item = &[u8]> {
        let (mut text, mut sent) = (&self.text[..], self.sent);
        let placed = self.values.iter().flat_map(move |SharedValue { text_before, data }| {
            let before;
            (before, text) = text.split_at(*text_before);
            [before, &data[std::mem::take(&mut sent)..]]
        });
        placed.chain([&self.text[self.placed_text..]]).filter(|slice| !slice.is_empty())
    }

    /// Drops the first `bytes`, which have been sent.
    #[inline]
    pub(super) fn advance(&mut self, mut bytes: usize) {
        let mut text_sent = 0;
        while let Some(SharedValue { text_before, data }) = self.values.front_mut() {
            let of_text = bytes.min(*text_before);
            let of_value = (bytes - of_text).min(data.len() - self.sent);
            *text_before -= of_text;
            text_sent += of_text;
            self.sent += of_value;
            bytes -= of_text + of_value;
            if self.sent < data.len() {
                break;
            }
            self.value_bytes -= data.len();
            self.value_weight -= weight(data.len());
            self.sent = 0;
            self.values.pop_front();
        }
        self.placed_text -= text_sent;
        match text_sent + bytes {
            // Unlike advancing, clearing keeps the buffer's whole capacity.
            all if all == self.text.len() => self.text.clear(),
            part => self.text.advance(part),
        }
    }

    /// Gives back spare capacity, so that [`memory_bytes`](Self::memory_bytes) is all that the output
    /// holds while it waits for the client.
    pub(super) fn shrink(&mut self) {
        self.text = BytesMut::from(&self.text[..]);
        self.values.shrink_to_fit();
    }
}

#[test]
fn writes_of_any_length_send_each_byte_once_and_in_order() {
    let values =
        [2048, 5, 2100, 3000].map(|len| Vec::from_iter((0..len).map(|at| (at % 251) as u8)));
    let heads: [&[u8]; 4] = [b"", b"head", b"other head", b""];
    let expected: Vec<u8> =
        heads.iter().zip(&values).flat_map(|(head, value)| [head, &value[..]].concat()).collect();
    for window in [1, 7, 2040, 2048, 5000, 99_999] {
        let (mut output, mut received) = (Output::default(), Vec::new());
        let send = |output: &mut Output, received: &mut Vec<u8>| {
            let before = received.len();
            received.extend(output.slices().flatten().take(window));
            output.advance(received.len() - before);
            output.shrink();
        };
        for (head, value) in heads.iter().zip(&values) {
            output.text().extend_from_slice(head);
            output.push_value(Data::Made(value.clone().into()));
            send(&mut output, &mut received);
        }
        while !output.is_empty() {
            send(&mut output, &mut received);
        }
        assert!(received == expected && output.memory_bytes() == 0, "{window}");
    }
}
