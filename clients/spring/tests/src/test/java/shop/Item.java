package shop;

import jakarta.persistence.Entity;
import jakarta.persistence.GeneratedValue;
import jakarta.persistence.GenerationType;
import jakarta.persistence.Id;

@Entity
class Item {
  @Id
  @GeneratedValue(strategy = GenerationType.IDENTITY)
  Integer id;

  String mark;

  Item() {}

  Item(String mark) {
    this.mark = mark;
  }
}
