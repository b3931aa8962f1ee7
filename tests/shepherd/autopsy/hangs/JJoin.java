import java.net.*;
public class JJoin {
  static void read(int port) {
    try {
      new Socket("127.0.0.1", port).getInputStream().read(); // CAUSE
    } catch (Exception error) {}
  }
  public static void main(String[] arguments) throws Exception {
    ServerSocket mute = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
    Thread reader = new Thread(() -> read(mute.getLocalPort()), "reader");
    reader.start();
    reader.join(); // ALSO
    mute.close();
  }
}
// NAMES: "reader" | TCP socket
