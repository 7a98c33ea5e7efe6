// Puts pay.go at the command of test_drivers.py. Given an address, it serves handler.go there.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"payments"

	"github.com/jackc/pgx/v5/pgxpool"
)

func pay(ctx context.Context, db *pgxpool.Pool, user, key, digits string) (string, error) {
	amount, err := strconv.ParseInt(digits, 10, 64)
	if err != nil {
		return "", err
	}
	answer, err := payments.Pay(ctx, db, user, key, amount)
	if err != nil {
		return "", err
	}
	response, err := json.Marshal(answer.Response)
	return answer.Outcome + "\t" + string(response), err
}

func obey(ctx context.Context, db *pgxpool.Pool, words []string) (reply string, err error) {
	switch words[0] {
	case "pay":
		return pay(ctx, db, words[1], words[2], words[3])
	case "autocommit":
		_, err = db.Exec(ctx, "SELECT idem_begin('autocommit')")
	case "uncast":
		_, err = db.Exec(ctx, "SELECT idem_once('uncast', $1)", "a string")
	case "cast":
		_, err = db.Exec(ctx, "SELECT idem_once('cast', ttl => $1), idem_release('cast', token => $2)",
			time.Hour, "00000000-0000-0000-0000-000000000000")
	}
	return "done", err
}

func main() {
	ctx := context.Background()
	db, err := pgxpool.New(ctx, "")
	if err != nil {
		log.Fatal(err)
	}
	if len(os.Args) > 1 {
		userOf := func(r *http.Request) string { return r.Header.Get("X-User") }
		log.Fatal(http.ListenAndServe(os.Args[1], payments.Handler(db, userOf)))
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		reply, err := obey(ctx, db, strings.Split(lines.Text(), "\t"))
		var failure interface{ SQLState() string }
		if errors.As(err, &failure) {
			reply = "error\t" + failure.SQLState()
		} else if err != nil {
			log.Fatal(err)
		}
		fmt.Println(reply)
	}
}
