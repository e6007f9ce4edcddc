// Where there is a network allow-list, every Node loads this first, through NODE_OPTIONS.
//
// Node's clients overlook the proxy variables, but all of them connect through `net.Socket`. So a
// socket is connected to the proxy instead, and goes on saying that it is connecting until the
// proxy has opened a tunnel. That serves `fetch`, `http`, `tls` and a database driver alike.
"use strict";

const fs = require("fs");
const net = require("net");
const { setTimeout } = require("timers");

const PROXY = { host: "127.0.0.254", port: 3128 }; // as in the worker's `contract`
const DIRECT = (process.env.no_proxy ?? "").split(",");
const LONGEST_PAUSE_MS = 20;

/** @type {Function} */
const connectDirectly = net.Socket.prototype.connect;

/** @param {any[]} given */
net.Socket.prototype.connect = function connect(...given) {
  const [first, ...rest] = Array.isArray(given[0]) ? given[0] : given; // as `net.connect` has them
  const named = rest.find((it) => typeof it === "string");
  const options = typeof first === "object" ? first : { port: first, host: named };
  const [host, port] = [options?.host || "localhost", Number(options?.port)];
  // Node itself reports whatever is malformed.
  const isTcp = !options?.path && Number.isInteger(port) && /^[\w.:-]+$/.test(host);
  if (!isTcp || host === PROXY.host || DIRECT.includes(host)) {
    return connectDirectly.apply(this, given);
  }
  openTunnel(this, net.isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`);
  const redirected = { ...options, ...PROXY, family: 4, localAddress: undefined, localPort: 0 };
  return connectDirectly.call(this, redirected, ...rest.filter((it) => typeof it === "function"));
};

/**
 * Holds back the socket's `connect` and `ready` events until the proxy has opened a tunnel.
 * @param {any} socket
 * @param {string} authority
 */
function openTunnel(socket, authority) {
  const emit = socket.emit;
  socket.emit = (/** @type {string} */ event, /** @type {unknown[]} */ ...details) => {
    if (event === "connect") {
      socket.connecting = true; // so that reading, writing and TLS all wait
      pollForReply(`CONNECT ${authority} HTTP/1.0\r\n\r\n`, 1);
    }
    if (event === "close") socket.emit = emit;
    return event === "connect" || event === "ready" || emit.call(socket, event, ...details);
  };

  let reply = "";
  /**
   * The socket's own reading would take what follows the reply too, and might hand it all to TLS.
   * So the descriptor is polled directly, and read a byte at a time.
   * @param {string} request It is written first, unless it is empty.
   * @param {number} pauseMs
   */
  function pollForReply(request, pauseMs) {
    if (socket.destroyed) return;
    try {
      if (request) fs.writeSync(socket._handle.fd, request);
      const byte = new Uint8Array(1);
      while (!isOpen(reply) && fs.readSync(socket._handle.fd, byte)) {
        reply += String.fromCharCode(byte[0]);
      }
    } catch (/** @type {any} */ error) {
      if (error.code !== "EAGAIN") return void socket.destroy(error);
      return void setTimeout(pollForReply, pauseMs, "", Math.min(pauseMs + 1, LONGEST_PAUSE_MS));
    }
    if (!isOpen(reply)) return void socket.destroy(failure(reply, authority));
    Object.assign(socket, { emit, connecting: false });
    socket.emit("connect");
    socket.emit("ready");
    if (!socket.isPaused()) socket.read(0);
  }
}

/** @param {string} reply */
function isOpen(reply) {
  return reply.startsWith("HTTP/1.1 200 ") && reply.endsWith("\r\n\r\n");
}

/**
 * @param {string} reply
 * @param {string} authority
 */
function failure(reply, authority) {
  const code = reply.startsWith("HTTP/1.1 403 ") ? "EACCES" : "ECONNREFUSED";
  const reason = reply.split("\r\n\r\n")[1]?.trim() || "the proxy closed the connection";
  const error = new Error(`connect ${code} ${authority}: ${reason}`);
  return Object.assign(error, { code, syscall: "connect" });
}
