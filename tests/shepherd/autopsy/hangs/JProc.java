import java.util.concurrent.*;
public class JProc {
  public static void main(String[] a) throws Exception {
    Thread t = new Thread(() -> { try { while (true) Thread.sleep(2000); } catch (Exception e) {} }, "refresher"); t.start();
    new ProcessBuilder("sleep", "300").start();
    Process p = new ProcessBuilder("seq", "1000000").start();
    p.waitFor(); // CAUSE
  }
}
// NAMES: deadlock | (seq 1000000) is waiting to write to a full pipe
