package payments;

import jakarta.persistence.EntityManager;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;

/** An ordinary service, which knows nothing of keys. */
@Service
public class PaymentService {
  private static final long LIMIT = 1L << 50;

  /** A checked exception. */
  public static class Declined extends Exception {
    private static final long serialVersionUID = 1;

    Declined(String reason) {
      super(reason);
    }
  }

  private final EntityManager entities;

  PaymentService(EntityManager entities) {
    this.entities = entities;
  }

  /** Stores a payment, and changes it in a way that JPA writes only at its next flush. */
  @Transactional
  public Payment pay(String user, long amount) throws Declined {
    Payment payment = new Payment(user, amount);
    entities.persist(payment);
    if (amount > LIMIT) {
      throw new Declined("The amount is over the limit.");
    }
    payment.chargeFee();
    return payment;
  }
}
