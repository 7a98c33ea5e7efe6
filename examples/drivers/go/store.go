package payments

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"
)

// Store stands for existing code, which begins its own transactions. Only its commit has changed.
type Store struct{ Pool *pgxpool.Pool }

// Pay records a payment.
func (s Store) Pay(ctx context.Context, user string, amount int64) (map[string]string, error) {
	tx, err := s.Pool.Begin(ctx)
	if err != nil {
		return nil, err
	}
	defer tx.Rollback(ctx) // After the commit it does nothing.

	var id string
	err = tx.QueryRow(ctx, "INSERT INTO payments (user_id, amount) VALUES ($1, $2) RETURNING id::text",
		user, amount).Scan(&id)
	if err != nil {
		return nil, err
	}
	return map[string]string{"payment_id": id}, Commit(ctx, tx)
}
