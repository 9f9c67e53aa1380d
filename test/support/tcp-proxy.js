import { once } from "node:events";
import { connect, createServer } from "node:net";

/** A TCP proxy on loopback that simulates network failures. */
export class TcpProxy {
  socketPairs = new Set();
  isAccepting = true;

  static async start(port) {
    const proxy = new TcpProxy();
    proxy.server = createServer({ noDelay: true }, (clientSocket) => {
      if (!proxy.isAccepting) return void clientSocket.destroy();
      const pair = [clientSocket, connect({ port, host: "127.0.0.1", noDelay: true })];
      proxy.socketPairs.add(pair);
      for (const [index, socket] of pair.entries()) socket.on("error", () => {}).pipe(pair[1 - index]);
    });
    await once(proxy.server.listen(0, "127.0.0.1"), "listening");
    return Object.assign(proxy, { port: proxy.server.address().port });
  }

  /** Stops forwarding data on the open connections, without closing them. New connections still work. */
  dropTraffic() {
    for (const socket of [...this.socketPairs].flat()) socket.unpipe();
  }

  /** Closes all connections, and rejects new ones until `isAccepting` is set again. */
  cut() {
    this.isAccepting = false;
    for (const socket of [...this.socketPairs].flat()) socket.destroy();
    this.socketPairs.clear();
  }

  stop() {
    this.cut();
    this.server.close();
  }
}
