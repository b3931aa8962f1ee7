public class JTimer {
  public static void main(String[] arguments) {
    Thread pulse = new Thread(() -> { while (true) java.util.concurrent.locks.LockSupport.parkNanos(1 << 28); });
    pulse.setDaemon(true);
    pulse.start();
    new java.util.Timer("cache-sweeper");
  }
}
// NAMES: "cache-sweeper" | non-daemon
