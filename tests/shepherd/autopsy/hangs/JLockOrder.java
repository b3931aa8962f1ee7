import java.util.concurrent.Phaser;
public class JLockOrder {
  static final Object accounts = new Object();
  static final java.util.concurrent.locks.Lock journal = new java.util.concurrent.locks.ReentrantLock();
  static final Phaser both = new Phaser(2);
  static void deposit() {
    synchronized (accounts) {
      both.arriveAndAwaitAdvance();
      journal.lock(); // CAUSE
    }
  }
  static void audit() {
    journal.lock();
    both.arriveAndAwaitAdvance();
    synchronized (accounts) { System.out.println("never"); } // CAUSE
  }
  public static void main(String[] arguments) {
    new Thread(JLockOrder::deposit, "deposit").start();
    new Thread(JLockOrder::audit, "audit").start();
  }
}
// NAMES: deadlock | "deposit" | "audit"
