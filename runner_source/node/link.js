// The worker's connection to the host, as `worker/contract.py` and `protocol/messages.py` lay it out.
"use strict";

const { closeSync, openSync, readSync, writeSync } = require("node:fs");
const { Socket } = require("node:net");
const { encodeText } = require("./realm.js");

const Kind = {
  INPUTS: 1,
  PROGRAM: 2,
  CALL: 3,
  REPLY_ERROR: 5,
  RESULT: 6,
  FAILURE: 7,
  DISPLAY: 8,
  RESULT_DISPLAY: 12,
  NOTE: 13,
  LINGERING: 15,
};
const MAX_NOTE_BYTES = 2000;
/** The single bytes that a worker writes to the supervisor, on its control socket. */
const Control = { STARTED: "s", DONE: "d", SYNC: "o" };
const RECORD_HEADER_BYTES = 8;
const MESSAGE_HEADER_BYTES = 17;
const CHUNK_BYTES = 64 * 1024;

/** Cuts a stream into parts, each a header of fixed size and then a body that the header sizes. */
class Splitter {
  /**
   * @param {number} headerBytes
   * @param {(header: DataView) => number} lengthOf
   * @param {(header: DataView, body: Uint8Array) => void} onPart
   */
  constructor(headerBytes, lengthOf, onPart) {
    this.header = new Uint8Array(headerBytes);
    this.filling = this.header;
    this.filled = 0;
    this.lengthOf = lengthOf;
    this.onPart = onPart;
  }

  /** @param {Uint8Array} bytes */
  feed(bytes) {
    for (;;) {
      const taken = bytes.subarray(0, this.filling.length - this.filled);
      this.filling.set(taken, this.filled);
      this.filled += taken.length;
      bytes = bytes.subarray(taken.length);
      if (this.filled < this.filling.length) return;
      const [full, header] = [this.filling, new DataView(this.header.buffer)];
      this.filled = 0;
      this.filling = full === this.header ? new Uint8Array(this.lengthOf(header)) : this.header;
      if (full !== this.header) this.onPart(header, full);
    }
  }
}

/** Until it is connected, what it sends goes nowhere. */
class Link {
  #data = openSync("/dev/null", "w");
  #control = this.#data;
  /** @type {import("node:net").Socket | null} */
  #socket = null;
  #run = 0;
  #messages;
  #onMessage;

  /** @param {(kind: number, callId: number, body: Uint8Array) => void} onMessage */
  constructor(onMessage) {
    this.#onMessage = onMessage;
    this.#messages = this.#newMessages();
  }

  /**
   * @param {number} data
   * @param {number} control
   */
  connect(data, control) {
    closeSync(this.#data);
    this.#data = data;
    this.#control = control;
    const records = new Splitter(
      RECORD_HEADER_BYTES,
      (header) => header.getUint32(4),
      (header, body) => {
        const run = header.getUint32(0);
        if (run !== this.#run) [this.#run, this.#messages] = [run, this.#newMessages()];
        this.#messages.feed(body);
      },
    );
    const buffer = new Uint8Array(4 * CHUNK_BYTES);
    /** @param {number} length */
    const callback = (length) => (records.feed(buffer.subarray(0, length)), true);
    // @ts-expect-error: Node 18 has `onread` here, but its type declarations leave it out
    this.#socket = new Socket({ fd: control, writable: false, onread: { buffer, callback } });
  }

  /**
   * Handles a message as if the host had sent it.
   * @param {number} kind
   * @param {Uint8Array[]} pieces
   */
  pretendToReceive(kind, pieces) {
    this.#messages.feed(encodeMessage(kind, pieces, 0));
  }

  #newMessages() {
    return new Splitter(
      MESSAGE_HEADER_BYTES,
      (header) => Number(header.getBigUint64(9)),
      (header, body) => this.#onMessage(header.getUint8(0), Number(header.getBigInt64(1)), body),
    );
  }

  /** @param {boolean} expecting Whether anything more from the host should keep Node alive. */
  expect(expecting) {
    if (expecting) this.#socket?.ref();
    else this.#socket?.unref();
  }

  /** @param {string} byte One of `Control`. */
  say(byte) {
    writeSync(this.#control, byte);
  }

  /** @param {string} text */
  note(text) {
    this.send(Kind.NOTE, [encodeText(text).subarray(0, MAX_NOTE_BYTES)]);
  }

  /** Waits until the supervisor has read all output so far. */
  sync() {
    this.say(Control.SYNC);
    retryIfInterrupted(() => readSync(this.#data, new Uint8Array(1), 0, 1, null));
  }

  /**
   * @param {number} kind
   * @param {Uint8Array[]} pieces
   */
  send(kind, pieces, callId = 0) {
    const message = encodeMessage(kind, pieces, callId);
    for (let sent = 0; sent < message.length;) {
      sent += retryIfInterrupted(() => writeSync(this.#data, message, sent, message.length - sent));
    }
  }
}

/**
 * @param {number} kind
 * @param {Uint8Array[]} pieces
 * @param {number} callId
 */
function encodeMessage(kind, pieces, callId) {
  const length = pieces.reduce((sum, piece) => sum + piece.length, 0);
  const message = new Uint8Array(MESSAGE_HEADER_BYTES + length);
  const header = new DataView(message.buffer);
  header.setUint8(0, kind);
  header.setBigInt64(1, BigInt(callId));
  header.setBigUint64(9, BigInt(length));
  let offset = MESSAGE_HEADER_BYTES;
  for (const piece of pieces) {
    message.set(piece, offset);
    offset += piece.length;
  }
  return message;
}

/** @param {() => number} transfer */
function retryIfInterrupted(transfer) {
  for (;;) {
    try {
      return transfer();
    } catch (error) {
      if (/** @type {NodeJS.ErrnoException} */ (error).code !== "EINTR") throw error;
    }
  }
}

module.exports = { Kind, Link, Control };
