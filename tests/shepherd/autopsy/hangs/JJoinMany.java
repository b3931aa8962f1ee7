public class JJoinMany {
  static final Object box = new Object();
  static void take() { synchronized (box) { try { box.wait(); } catch (Exception e) {} } } // CAUSE
  public static void main(String[] a) throws Exception {
    new Thread(() -> { try { while (true) Thread.sleep(2000); } catch (Exception e) {} }, "refresher").start();
    new Thread(() -> { try { System.in.read(); } catch (Exception e) {} }, "console").start();
    Thread t = new Thread(JJoinMany::take, "taker"); t.start(); t.join();
  }
}
// NAMES: waiting to join thread | "taker"
