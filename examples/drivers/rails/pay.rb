# frozen_string_literal: true

require_relative 'idempotency'

class Payment < ActiveRecord::Base
end

def pay(user, key, amount)
  Idempotency.guard(key, scope: "pay:#{user}", request: { amount: amount }) do
    { payment_id: Payment.create!(user_id: user, amount: amount).id.to_s }
  end
end
